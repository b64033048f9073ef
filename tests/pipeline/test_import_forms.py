"""Each form of log, in the smallest record that shows what must survive."""

import json

import pytest

from reactune import format_runs, import_logs, load_config, read_trajectories
from support import read_lines, write_lines

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
PRICE = {"name": "price", "description": "Get a price.", "parameters": SCHEMA}
ASKED, ANSWER = "桃 and fig?", "9 and 3"
PAIR = (("a", "桃", "9"), ("b", "fig", "3"))
GREEN, BLUE, END = "\x1b[32;1m\x1b[1;3m", "\x1b[36;1m\x1b[1;3m", "\x1b[0m"
ENTER, LEAVE = "\x1b[1m> Entering new {} chain...\x1b[0m\n", "\n\x1b[1m> Finished chain.\x1b[0m\n"

USER = {"role": "user", "content": ASKED}
CALLS = [
    {
        "id": i,
        "type": "function",
        "function": {"name": "price", "arguments": json.dumps({"name": n})},
    }
    for i, n, _ in PAIR
]
OPENAI = [
    USER,
    {"role": "assistant", "content": "Look.", "reasoning_content": "Hm.", "tool_calls": CALLS},
    *({"role": "tool", "tool_call_id": i, "content": price} for i, _, price in PAIR[::-1]),
    {"role": "assistant", "content": ANSWER},
]
ANTHROPIC = [
    USER,
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "opaque"},
            {"type": "text", "text": "Look."},
            *(
                {"type": "tool_use", "id": i, "name": "price", "input": {"name": n}}
                for i, n, _ in PAIR
            ),
        ],
    },
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": i, "content": p} for i, _, p in PAIR],
    },
    {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
]
ITEMS = [
    USER,
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Look."}]},
    *({"type": "function_call", "call_id": c["id"], **c["function"]} for c in CALLS),
    *({"type": "function_call_output", "call_id": i, "output": p} for i, _, p in PAIR),
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
]
PARTS = [
    {"role": "user", "parts": [{"type": "text", "content": ASKED}]},
    {
        "role": "assistant",
        "parts": [
            {"type": "reasoning", "content": "Hm."},
            {"type": "text", "content": "Look."},
            *({"type": "tool_call", "id": c["id"], **c["function"]} for c in CALLS),
        ],
    },
    {
        "role": "tool",
        "parts": [{"type": "tool_call_response", "id": i, "response": p} for i, _, p in PAIR],
    },
    {"role": "assistant", "parts": [{"type": "text", "content": ANSWER}]},
]
BARE = [json.dumps({"name": "price", "arguments": {"name": name}}) for _, name, _ in PAIR]
CLAUDE_TOOLS = [{"name": "price", "description": "Get a price.", "input_schema": SCHEMA}]


def span(end, asked, said):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(asked),
        "gen_ai.output.messages": json.dumps(said),
        "gen_ai.tool.definitions": json.dumps([PRICE]),
    }
    return {"context": {"trace_id": "t"}, "end_time": end, "attributes": attributes}


def otlp(*spans):
    listed = [
        {
            "traceId": "t",
            "endTimeUnixNano": str(s["end_time"]),
            "attributes": [
                {"key": k, "value": {"stringValue": v}} for k, v in s["attributes"].items()
            ],
        }
        for s in spans
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]}


def generation(start, asked, said):
    fields = {
        "input": json.dumps({"messages": asked, "tools": [PRICE]}),
        "output": json.dumps(said),
    }
    return {"traceId": "t", "type": "GENERATION", "startTime": start, **fields}


SPANS = [span(9, PARTS[:1], PARTS[1:2]), span(10, PARTS[:3], PARTS[3:])]
GENERATIONS = [generation("1", OPENAI[:1], OPENAI[1]), generation("2", OPENAI[:-1], OPENAI[-1])]
LOGS = {
    "openai": [{"messages": OPENAI, "tools": [{"type": "function", "function": PRICE}]}],
    "anthropic": [{"messages": ANTHROPIC, "tools": CLAUDE_TOOLS}],
    "anthropic bodies": [
        {"request": {"messages": ANTHROPIC[:n], "tools": CLAUDE_TOOLS}, "response": ANTHROPIC[n]}
        for n in (1, 3)
    ],
    "anthropic, last body": [
        {"request": {"messages": ANTHROPIC[:3], "tools": CLAUDE_TOOLS}, "response": ANTHROPIC[3]}
    ],
    "responses": [{"input": ITEMS[:-1], "output": ITEMS[-1:], "tools": [PRICE]}],
    "responses, last body": [
        {"request": {"input": ITEMS[:-1], "tools": [PRICE]}, "response": {"output": ITEMS[-1:]}}
    ],
    "sharegpt": [
        {
            "tools": json.dumps([PRICE]),
            "conversations": [
                {"from": "human", "value": ASKED},
                {
                    "from": "function_call",
                    "value": f"<think>Hm.</think>Look.<tool_call>[{', '.join(BARE)}]</tool_call>",
                },
                {"from": "observation", "value": '["9", "3"]'},
                {"from": "gpt", "value": ANSWER},
            ],
        }
    ],
    "hermes": [
        {
            "conversations": [
                {
                    "from": "system",
                    "value": "You are a function calling AI model. See the <tools></tools> tags.\n"
                    f"<tools>\n[{json.dumps(PRICE)}]\n</tools>\nUse <tool_call>{{}}</tool_call>",
                },
                {"from": "human", "value": ASKED},
                {
                    "from": "gpt",
                    "value": "<think>Hm.</think>\nLook.\n"
                    + "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in BARE),
                },
                {
                    "from": "tool",
                    "value": "".join(
                        f'<tool_response>{{"name": "price", "content": "{p}"}}</tool_response>'
                        for _, _, p in PAIR
                    ),
                },
                {"from": "gpt", "value": ANSWER},
            ]
        }
    ],
    "a span a line": SPANS,
    "otlp": [otlp(*SPANS[::-1])],
    "spans with only what is new": [{"spans": [SPANS[0], span(10, PARTS[2:3], PARTS[3:])]}],
    "langfuse trace": [{"id": "t", "observations": GENERATIONS[::-1]}],
    "langfuse observations": GENERATIONS,
}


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


def test_a_langfuse_score_is_the_outcome_only_when_named(imported):
    scores = [{"name": "toxicity", "value": 0}, {"name": "correct", "value": 1}]
    log = [{"trace": {"id": "t", "scores": scores}, "observations": GENERATIONS}]
    assert imported(log)[0].outcome == "unverified"
    assert imported(log, "logs.score=correct")[0].outcome == "success"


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
