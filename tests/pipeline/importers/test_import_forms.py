"""Each form of log, in the smallest record that shows what must survive."""

import json

import pytest

from logs import ANSWER, ASKED, BLUE, END, ENTER, GENERATIONS, GREEN, LEAVE, LOGS, PAIR, PRICE
from reactune import format_runs, import_logs, load_config, read_trajectories
from support import read_lines, write_lines


@pytest.fixture
def imported(tmp_path):
    def run(records, *settings):
        log = tmp_path / "log"
        if isinstance(records, str):
            log.write_text(records, encoding="utf-8")
        else:
            write_lines(log, records)
        counts = import_logs([log], tmp_path / "runs.jsonl", load_config(None, settings))
        assert not counts["skipped"]
        return list(read_trajectories(tmp_path / "runs.jsonl"))

    return run


def meaning(run):
    calls = [(call.tool, *call.arguments.values(), call.observation) for call in run.calls]
    return run.question, run.steps[0].thought, calls, run.answer


WANTED = (ASKED, "Look.", [("price", "桃", "9"), ("price", "fig", "3")], ANSWER)


@pytest.mark.parametrize("form", LOGS)
def test_parallel_calls_reasoning_and_tools_survive(imported, tmp_path, form):
    (run,) = imported(LOGS[form])
    assert meaning(run) == WANTED
    assert [(step.reasoning, step.masked) for step in run.steps] == [("Hm.", None), (None, None)]
    assert [tool.model_dump(exclude_defaults=True) for tool in run.tools] == [PRICE]
    assert run.instructions == ""
    for dialect in ("tools", "recorded") if run.origin.kind == "recording" else ("tools",):
        config = load_config(None, [f"format.dialect={dialect}"])
        assert format_runs(tmp_path / "runs.jsonl", tmp_path / "out.jsonl", config)["steps"] == 2
        assert "Hm." not in str(read_lines(tmp_path / "out.jsonl"))


def test_openllmetry_keys_and_span_events(imported):
    keys = {"prompt.0.role": "user", "prompt.0.content": "Hi", "completion.0.content": "Hello."}
    events = [
        {"name": "gen_ai.user.message", "attributes": {"content": "Bye"}},
        {"name": "gen_ai.choice", "attributes": {"message": '{"content": "So long."}'}},
    ]
    runs = imported(
        [
            {"traceId": "1", "attributes": {f"gen_ai.{key}": value for key, value in keys.items()}},
            {"traceId": "2", "attributes": {}, "events": events},
        ]
    )
    assert [(r.question, r.answer) for r in runs] == [("Hi", "Hello."), ("Bye", "So long.")]


def test_langchain_message_objects_and_gemini_contents(imported):
    calls = [{"name": "price", "args": {"name": name}, "id": i} for i, name, _ in PAIR]
    dumped = [
        {"type": "human", "data": {"content": ASKED}},
        {"lc": 1, "id": ["AIMessage"], "kwargs": {"content": "Look.", "tool_calls": calls}},
        *({"type": "tool", "content": p, "tool_call_id": i} for i, _, p in PAIR),
        {"type": "ai", "content": ANSWER},
    ]
    contents = [
        {"role": "user", "parts": [{"text": ASKED}]},
        {"role": "model", "parts": [{"text": "Look."}, *({"functionCall": c} for c in calls)]},
        {"role": "user", "parts": [{"functionResponse": {"response": p}} for _, _, p in PAIR]},
        {"role": "model", "parts": [{"text": ANSWER}]},
    ]
    runs = imported([{"messages": dumped}, {"contents": contents}])
    assert [meaning(run) for run in runs] == [WANTED] * 2


def test_a_langfuse_score_is_the_outcome_only_when_named(imported, capsys):
    scores = [{"name": "toxicity", "value": 0}, {"name": "correct", "value": 1}]
    log = [{"trace": {"id": "t", "scores": scores}, "observations": GENERATIONS}]
    assert imported(log)[0].outcome == "unverified"
    assert "--set logs.score=correct" in capsys.readouterr().err
    assert imported(log, "logs.score=correct")[0].outcome == "success"
    assert "No outcome" not in capsys.readouterr().err


def test_plain_text_with_banners_verdicts_and_a_quoted_question(imported, tmp_path):
    first, halted = imported(
        "##########\nTRIAL 1\n------ BEGIN CORRECT ------\n\nQuestion: Tin?\nThought 1: Look.\n"
        "Action 1: Search[tin]\nObservation 1: a metal\nQuestion: is it soft?\n"
        "Action 2: Finish[metal]\n"
        "Observation 2: Answer is CORRECT\nCorrect answer: golden\n\n------ BEGIN HALTED ------\n"
        "问题：锡？\nAction 1: Search[锡]\nObservation 1: 无\nCorrect answer: golden\n##########\n"
    )
    assert meaning(first) == (
        "Tin?",
        "Look.",
        [("Search", "tin", "a metal\nQuestion: is it soft?")],
        "metal",
    )
    assert (first.outcome, first.origin.line, halted.outcome) == ("success", 5, "failure")
    assert meaning(halted) == ("锡？", "", [("Search", "锡", "无")], None)
    assert "golden" not in (tmp_path / "runs.jsonl").read_text(encoding="utf-8")


def test_langchain_verbose_output(imported):
    inner = f"{ENTER.format('LLMMathChain')}{GREEN}noise{END}{LEAVE}"
    classic = "".join(
        f"{GREEN}{thought}Action: price\nAction Input: {name}{END}printed{inner}\n"
        f"Observation: {BLUE}{price}{END}\nThought:"
        for thought, (_, name, price) in zip((" Look.\n", ""), PAIR, strict=True)
    )
    native = "".join(
        f"{GREEN}\nInvoking: `price` with `{{'name': '{name}'}}`\n{said}\n\n{END}{BLUE}{price}{END}"
        for said, (_, name, price) in zip(("responded: Look.", ""), PAIR, strict=True)
    )
    start = f"User: {ASKED}\n\n{ENTER.format('AgentExecutor')}"
    text = f"{start}{classic}{GREEN}Final Answer: {ANSWER}{END}{LEAVE}"
    text += f"{start}{native}{GREEN}{ANSWER}{END}{LEAVE}"
    for log in (text, [{"stdout": text}]):
        assert [meaning(run) for run in imported(log)] == [WANTED] * 2


def test_a_field_mapping_reads_a_users_own_json(imported):
    steps = [
        {"why": why, "act": {"名": "price", "args": {"name": name}}, "got": int(price)}
        for why, (_, name, price) in zip(("Look.", ""), PAIR, strict=True)
    ]
    record = {"in": json.dumps({"q": ASKED}), "trace": steps, "out": [ANSWER], "ok": "yes", "n": 7}
    paths = {"question": "in.q", "steps": "trace", "thought": "why", "tool": "act.名"}
    paths |= {"arguments": "act.args", "observation": "got", "answer": "out.-1"}
    paths |= {"outcome": "ok", "id": "n"}
    (run,) = imported([record], *(f"logs.fields.{name}={path}" for name, path in paths.items()))
    assert (meaning(run), run.outcome, run.origin.id) == (WANTED, "success", "7")
    turns = [{"who": "Human", "text": "Hi"}, {"who": "bot", "text": "Hello."}]
    (run,) = imported([{"log": turns}], "logs.fields={messages: log, role: who, content: text}")
    assert (run.question, run.answer) == ("Hi", "Hello.")


def test_a_result_made_up_among_real_ones_is_not_taken_for_real(imported):
    texts = ["Tin?", "Action: search[tin]", "Observation: soft"]
    texts.append("Action: search[lead]\nObservation: made up\nAction: Finish[made up]")
    roles = ["user", "assistant"] * 2
    (run,) = imported(
        [{"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)]}]
    )
    assert (run.answer, run.steps[-1].invented_observation) == (None, True)
    assert "made up" not in run.to_line()
