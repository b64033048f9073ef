import json

import pytest

from reactune import InputError, format_runs, import_logs, load_config, read_trajectories
from reactune.dialects import DIALECTS
from support import cli, fruit_run, read_lines, write_lines, write_runs


def chat(*texts, **fields):
    roles = ["user", "assistant"] * len(texts)
    return {
        "messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)],
        **fields,
    }


def imported(tmp_path, *records):
    import_logs([write_lines(tmp_path / "log.jsonl", records)], tmp_path / "runs.jsonl")
    return list(read_trajectories(tmp_path / "runs.jsonl"))


def meaning(run):
    calls = [(call.tool, list(call.arguments.values()), call.observation) for call in run.calls]
    return run.question, run.steps[0].thought, calls, run.answer


@pytest.mark.parametrize("dialect", DIALECTS)
def test_what_format_writes_imports_again(tmp_path, dialect):
    runs = write_runs(tmp_path / "first.jsonl", [fruit_run("桃")])
    format_runs(runs, tmp_path / "chat.jsonl", load_config(None, [f"format.dialect={dialect}"]))
    (run,) = imported(tmp_path, *read_lines(tmp_path / "chat.jsonl"))
    assert meaning(run) == meaning(fruit_run("桃"))
    assert (run.origin.dialect, run.outcome) == (dialect, "unverified")
    assert run.tools[0].inferred is (dialect != "tools")


@pytest.mark.parametrize(
    ("reward", "outcome"),
    [("True", "success"), ("1", "success"), ("False", "failure"), ("0", "failure")],
)
def test_the_reward_line_is_the_outcome_and_nothing_else(tmp_path, reward, outcome):
    steps = ["Thought: Look.\nAction: search[tin]", "Observation: a metal", "Action: finish[metal]"]
    steps.append(f"Observation: Episode finished, reward = {reward}")
    alpaca = {"instruction": "Tin?", "input": "", "output": "\n".join(steps) + "\n"}
    for run in imported(tmp_path, chat("Tin?", *steps), alpaca):
        assert meaning(run) == ("Tin?", "Look.", [("search", ["tin"], "a metal")], "metal")
        assert run.outcome == outcome
        assert "reward" not in run.to_line()


def test_several_user_turns_and_results_out_of_order(tmp_path):
    calls = [{"id": i, "function": {"name": "f", "arguments": f'{{"n": "{i}"}}'}} for i in "ab"]
    record = chat("Hi", "Hello.", "Do both", reward=1.0)
    record["messages"] += [
        {"role": "assistant", "content": None, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": i, "content": i.upper()} for i in "ba"),
        {"role": "assistant", "content": "Done."},
    ]
    (run,) = imported(tmp_path, record)
    assert [turn.kind for turn in run.turns] == ["user", "step", "user", "step", "step"]
    assert [(c.arguments["n"], c.observation) for c in run.calls] == [("a", "A"), ("b", "B")]
    assert run.outcome == "success"


def test_a_run_written_into_one_message_keeps_all_its_steps(tmp_path):
    whole = "Action: search[tin]\nObservation: a metal\nThought: So.\nAction: Finish[metal]"
    (run,) = imported(tmp_path, chat("Tin?", whole))
    assert meaning(run) == ("Tin?", "", [("search", ["tin"], "a metal")], "metal")


def test_bad_records_are_listed_while_the_rest_import(tmp_path):
    good = json.dumps(chat("Hi", "Hello."))
    log = tmp_path / "log.jsonl"
    log.write_text("\n".join(["{broken", good, '{"messages": 3}', '{"other": 1}', "7", good]))
    result = cli("import", log, "-o", tmp_path / "runs.jsonl", "--json")
    assert json.loads(result.stdout) == {
        "trajectories": 2,
        "calls": 0,
        "successful": 0,
        "skipped": 4,
    }
    assert f"{log}:1: this is not valid JSON" in result.stderr
    assert [r["line"] for r in read_lines(tmp_path / "runs.jsonl.rejects.jsonl")] == [1, 3, 4, 5]


def test_an_unknown_form_is_refused_with_what_was_seen(tmp_path):
    with pytest.raises(InputError, match=r"log.jsonl:1: no known form has the keys spans, id"):
        imported(tmp_path, {"spans": [], "id": 1})
    assert not (tmp_path / "runs.jsonl").exists()


def test_the_input_is_never_overwritten(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [chat("Hi", "Hello.")])
    with pytest.raises(InputError, match="also an input"):
        import_logs([log], log)
