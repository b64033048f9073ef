"""Runs are found by their structure, and what may be misread is refused or reported."""

import json

import pytest

import reactune
from reactune.dialects.messages import is_error
from support import cli, write_lines

ASK, ANSWER = "Price of fig?", "It is 3."
USER, REPLY = {"role": "user", "content": ASK}, {"role": "assistant", "content": ANSWER}
ARGS = {"name": "fig"}
CALL = {"id": "c", "type": "function", "function": {"name": "price", "arguments": json.dumps(ARGS)}}
CALLING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "3"}
CHAT = [USER, CALLING, RESULT, REPLY]
RIGHT = [(ASK, [("price", ARGS, "3")], ANSWER)]


@pytest.fixture
def read(tmp_path):
    def read(records, *settings):
        log = write_lines(tmp_path / "log.jsonl", records)
        config = reactune.load_config(None, settings)
        read.counts = reactune.import_logs([log], tmp_path / "runs.jsonl", config)
        read.runs = list(reactune.read_trajectories(tmp_path / "runs.jsonl"))
        return [
            (run.question, [(c.tool, c.arguments, c.observation) for c in run.calls], run.answer)
            for run in read.runs
        ]

    return read


def chat(*texts, **fields):
    roles = ["user", "assistant"] * len(texts)
    return {
        "messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]
    } | fields


def otlp(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": k, "value": otlp(v)} for k, v in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(otlp, value))}}
    return {"stringValue": value}


def log_events(span, messages, reply):
    events = [(f"gen_ai.{m['role']}.message", m) for m in messages]
    events.append(("gen_ai.choice", {"message": reply}))
    return [
        {"traceId": "t", "spanId": span, "timeUnixNano": span, "eventName": name}
        | {"body": otlp({key: value for key, value in body.items() if value})}
        for name, body in events
    ]


def generation(at, asked, said, **fields):
    fields |= {"id": str(at), "traceId": "t", "startTime": str(at), "input": asked, "output": said}
    return {"type": "GENERATION"} | fields


def blocks(*content):
    return {"role": "assistant", "content": list(content)}


VERCEL_CALL = {"toolCallId": "c", "toolName": "price", "input": json.dumps(ARGS)}
SAID_CALL = CALLING | {"content": ""}
LOGS = {
    "under any key": [{"job": {"state": {"dialogue": CHAT}}}],
    "an input beside its output": [{"inputs": {"messages": [USER]}, "outputs": {"messages": CHAT}}],
    "other names": [
        {
            "log": [
                {"speaker": "Customer", "utterance": ASK},
                {"speaker": "Bot", "actions": [{"tool": "price", "args": ARGS, "output": "3"}]},
                {"speaker": "Bot", "utterance": ANSWER},
            ]
        }
    ],
    "results beside the calls": [
        {
            "steps": [
                {"source": "user", "message": ASK},
                {
                    "source": "agent",
                    "tool_calls": [
                        {"tool_call_id": "c", "function_name": "price", "arguments": ARGS}
                    ],
                    "observation": {"results": [{"source_call_id": "c", "content": "3"}]},
                },
                {"source": "agent", "message": ANSWER},
            ]
        }
    ],
    "blocks named by their key": [
        {
            "messages": [
                {"role": "user", "content": [{"text": ASK}]},
                blocks({"toolUse": {"toolUseId": "c", "name": "price", "input": ARGS}}),
                {"role": "user", "content": [{"toolResult": {"content": [{"json": 3}]}}]},
                blocks({"text": ANSWER}),
            ]
        }
    ],
    "a whole run in one message's parts": [
        {
            "messages": [
                USER,
                {
                    "role": "assistant",
                    "parts": [
                        {"type": "step-start"},
                        {"type": "tool-price", "toolCallId": "c", "input": ARGS, "output": "3"},
                        {"type": "text", "text": ANSWER},
                    ],
                },
            ]
        }
    ],
    "one message a line": [{"kind": "note"}, *({"thread_id": 7, "message": m} for m in CHAT)],
    "steps": [
        {
            "task": ASK,
            "trace": [{"tool_name": "price", "tool_args": ARGS, "result": "3"}],
            "final_answer": ANSWER,
        }
    ],
    "a proxy's calls": [
        {"messages": CHAT[:n], "status": "success", "response": {"choices": [{"message": CHAT[n]}]}}
        for n in (1, 3)
    ],
    "nested spans": [
        {
            "id": "t",
            "run_type": "chain",
            "inputs": {"input": ASK},
            "child_runs": [
                {"run_type": "llm", "start_time": n, "inputs": {"messages": [CHAT[:n]]}}
                | {"outputs": {"generations": [[{"message": CHAT[n]}]]}}
                for n in (1, 3)
            ],
        }
    ],
    "MLflow": [
        {
            "data": {
                "spans": [
                    {
                        "trace_id": "t",
                        "end_time": n,
                        "attributes": {
                            "mlflow.spanType": '"CHAT_MODEL"',
                            "mlflow.spanInputs": json.dumps({"messages": CHAT[:n]}),
                            "mlflow.spanOutputs": json.dumps({"choices": [{"message": CHAT[n]}]}),
                        },
                    }
                    for n in (1, 3)
                ]
            }
        }
    ],
    "OpenTelemetry logs": [
        {"resourceLogs": [{"scopeLogs": [{"logRecords": log_events(str(n), CHAT[:n], reply)}]}]}
        for n, reply in ((1, SAID_CALL), (3, REPLY))
    ],
    "Langfuse with the Vercel AI SDK": [
        generation(0, {"prompt": ASK}, ANSWER),
        generation(1, [USER], json.dumps([VERCEL_CALL]), parentObservationId="0"),
        generation(2, CHAT[:3], ANSWER, parentObservationId="0"),
    ],
    "Langfuse with the Claude Agent SDK": [
        generation(0, {"prompt": ASK}, None, type="SPAN"),
        generation(1, None, blocks({"type": "text", "text": "Looking."})),
        generation(
            2, None, blocks({"type": "tool_use", "id": "c", "name": "price", "input": ARGS})
        ),
        generation(3, ARGS, "3", type="TOOL"),
        generation(4, None, blocks({"type": "text", "text": ANSWER})),
    ],
}


@pytest.mark.parametrize("name", LOGS)
def test_one_run_in_any_layout(read, name):
    assert read(LOGS[name]) == RIGHT
    assert read.runs[0].outcome == "unverified"


def test_a_langfuse_blob_export_keeps_the_model_and_the_usage(read):
    usage = json.dumps({"input": 7, "output": 2})
    row = {"type": "GENERATION", "trace_id": "t", "input": json.dumps([USER]), "output": ANSWER}
    read([row | {"provided_model_name": "gpt-4o", "usage_details": usage}])
    assert (read.runs[0].origin.name, read.runs[0].usage.prompt_tokens) == ("gpt-4o", 7)


def test_sessions_that_alternate_by_line_are_one_run_each(read):
    assert read([m | {"sessionId": s} for m in CHAT for s in "ab"]) == RIGHT * 2


@pytest.mark.parametrize(
    ("reply", "result", "tool", "arguments"),
    [
        ("<price><name>fig</name></price>", "[price] Result:\n3", "price", ARGS),
        (
            '<invoke name="price"><parameter name="name">fig</parameter></invoke>',
            "3",
            "price",
            ARGS,
        ),
        ('Look.\n```json\n{"tool": "price", "args": {"name": "fig"}}\n```', "3", "price", ARGS),
        ('[TOOL_CALLS][{"name": "price", "arguments": {"name": "fig"}}]', "3", "price", ARGS),
        ('[price(name="fig")]', '{"usd": 3}', "price", ARGS),
        ("Think: so.\nAct: bash\n```bash\nls\n```", "3", "bash", {"input": "ls"}),
        ("<action>click('12')</action>", "3", "click", {"input": "12"}),
        ('思考：查一下。\n行动：price\n行动输入：{"name": "fig"}', "观察：3", "price", ARGS),
    ],
)
def test_a_reply_that_a_result_follows_is_a_call(read, reply, result, tool, arguments):
    ((_, calls, _),) = read([chat(ASK, reply, result, "Final Answer: 3")])
    assert [call[:2] for call in calls] == [(tool, arguments)] and "3" in calls[0][2]
    assert read.runs[0].user_texts == [ASK]


def test_results_inside_the_reply_are_not_trained_on(read):
    reply = "<search>fig</search>\n<information>3</information>\n<answer>It is 3.</answer>"
    assert read([chat(ASK, reply)]) == [(ASK, [("search", {"input": "fig"}, "3")], ANSWER)]


CODE = "Try:\n```python\nprint(3)\n```"


@pytest.mark.parametrize(
    "texts",
    [
        (ASK, CODE, "Thanks. Make the output look like this: 3.0", CODE),
        (ASK, CODE, "Traceback (most recent call last):\nError\n\nWhy do I get this?", CODE),
        (ASK, CODE, "Now add type hints.", CODE, "And a docstring.", CODE),
        (ASK, CODE, "输出：6，但是我想要平均值，怎么改？", CODE),
        ("<text>Hallo</text>", "<en>Hello</en>", "<text>Danke</text>", "<en>Thanks</en>"),
        ("Sum up the ticket.", "Broken.\nAction: replace it", "Who should do it?", "The desk."),
        ("It dies.", "What exit code do you see?", "Exit code: 137", "Out of memory."),
        ("I need garden tools.", "Sure, I can help.", "Light ones.", "A trowel."),
    ],
)
def test_a_chat_with_a_person_stays_a_chat(read, texts):
    read([chat(*texts)])
    (run,) = read.runs
    assert [turn.text if turn.kind == "user" else turn.answer for turn in run.turns] == list(texts)


def test_several_calls_in_one_reply_and_words_after_a_call(read):
    several = chat(ASK, 'price(name="fig")\nprice(name="yam")', "Observation: 3\n4", ANSWER)
    words = chat(ASK, '<tool name="price">{"name": "fig"}</tool>\nWait.', "Result: 3", ANSWER)
    (_, first, _), (_, second, _) = read([several, words])
    assert first == [("price", ARGS, "3"), ("price", {"name": "yam"}, "4")]
    assert second == [("price", ARGS, "Result: 3")]


def test_a_prompts_examples_are_no_runs(read):
    example = chat("Yam?", "4")
    marked = [message | {"is_demo": True} for message in example["messages"]]
    log = [
        {"few_shot": [example], "run": {"agent": {"messages": CHAT}}},
        {"history": marked + CHAT},
    ]
    assert read(log) == RIGHT * 2


def test_each_trial_in_a_log_of_lines_has_its_own_outcome(read):
    assert (
        read([m | {"task_id": 0, "trial": n, "reward": n} for n in (0, 1) for m in CHAT])
        == RIGHT * 2
    )
    assert [run.outcome for run in read.runs] == ["failure", "success"]


def test_a_conversation_that_may_be_either_is_refused_until_the_user_says(read):
    log = [chat(ASK, "```\nls\n```", "figs", "```\ncat figs\n```", "3", ANSWER)]
    with pytest.raises(reactune.InputError, match=r"log.jsonl:1: .*logs.text_calls=always"):
        read(log)
    assert [len(read(log, f"logs.text_calls={m}")[0][1]) for m in ("always", "never")] == [2, 0]


@pytest.mark.parametrize(
    "record",
    [
        chat(ASK, "DO price fig", "Observation: 3", ANSWER),
        {"messages": [USER, {"role": "assistant", "content": "DO price fig"}, RESULT, REPLY]},
        chat(ASK, "<run>price{fig} now", "3", ANSWER, tools=[{"name": "price"}]),
    ],
)
def test_calls_that_were_not_read_are_refused_with_the_option_that_reads_them(read, record):
    with pytest.raises(reactune.InputError, match=r"log.jsonl:1: no call was read.*text_calls"):
        read([record])
    ((_, calls, answer),) = read([record], "logs.text_calls=always")
    assert ([call[2] for call in calls], answer) == (["3"], ANSWER)


def test_tools_that_are_never_called_are_reported(read):
    read([chat(ASK, ANSWER, tools=[{"name": "price"}])])
    assert "lists tools, but no call was read" in read.counts["warnings"][0]


def test_an_unknown_speaker_and_two_conversations_name_their_options(read):
    log = [{"messages": [USER, {"role": "planner", "content": ANSWER}]}]
    with pytest.raises(reactune.InputError, match=r"'planner'; say in logs\.roles"):
        read(log)
    assert read(log, "logs.roles.planner=assistant") == [(ASK, [], ANSWER)]
    with pytest.raises(reactune.InputError, match=r"a and b each .* logs\.fields\.messages"):
        read([{"a": CHAT, "b": [USER, REPLY]}])


@pytest.mark.parametrize(
    ("fields", "outcome", "unread"),
    [
        ({"eval": {"passed": True}}, "success", None),
        ({"metadata": '{"is_correct": false}'}, "failure", None),
        ({"scores": {"match": {"value": "C"}}}, "success", None),
        ({"report": {"task-7": {"resolved": True}}}, "success", None),
        ({"success": True, "reward": 0.8, "score": 0}, "success", None),
        ({"last_tool": {"success": True}}, "unverified", None),
        ({"metrics": {"toxicity": {"score": 1.0}}}, "unverified", "metrics.toxicity.score"),
        ({"score": 1, "max_score": 5}, "unverified", "score"),
        ({"reward": 1, "max_reward": 10}, "unverified", "reward"),
        ({"evaluation": {"baseline": {"success": True}}}, "unverified", None),
        ({"scores": [{"name": "correct", "value": 0}]}, "unverified", "scores.0.value"),
        ({"label": True, "prediction": False}, "unverified", "label"),
        ({"correct": "C", "prediction": "B"}, "unverified", None),
        ({"status": "success"}, "unverified", "status"),
        ({"response_meta": {"success": True}}, "unverified", "response_meta.success"),
        ({"success": True, "info": {"reward": 0}}, "unverified", "success or info.reward"),
    ],
)
def test_an_outcome_is_read_only_where_it_is_plain(read, fields, outcome, unread):
    read([{"messages": CHAT} | fields])
    assert read.runs[0].outcome == outcome
    warnings = [text.split(",")[0] for text in read.counts.get("warnings", [])]
    assert warnings == ([f"No outcome was read from {unread}"] if unread else [])


def test_one_star_of_five_is_no_success(read):
    read([{"messages": CHAT, "score": score} for score in (1, 0)])
    assert [run.outcome for run in read.runs] == ["success", "failure"]
    read([{"messages": CHAT, "score": score} for score in (1, 5)])
    assert read.counts["successful"] == 0 and "--outcomes" in read.counts["warnings"][0]


@pytest.mark.parametrize("mark", [{"loss": False}, {"train": 0}, {"metadata": {"loss": "false"}}])
def test_a_turn_that_is_not_to_be_learnt_is_masked(read, mark):
    read([{"messages": [USER, CALLING | mark, RESULT, REPLY]}])
    assert [step.masked for step in read.runs[0].steps] == ["weight_zero", None]


def test_an_http_error_is_a_failed_call():
    assert is_error("400 Bad Request") and is_error('{"status": 404, "error": "gone"}')
    assert not is_error("400 bad apples") and not is_error('{"code": 404, "name": "Room 404"}')


def test_the_command_shows_a_run_as_it_was_understood(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [chat("Hi", "Hello."), {"messages": CHAT}])
    shown = cli("import", log, "-o", tmp_path / "runs.jsonl").stderr.splitlines()
    assert shown[:4] == [
        "Run 2, as it was understood:",
        f"User: {ASK}",
        'Call: price {"name": "fig"}',
        "Result: 3",
    ]


def test_a_table_of_messages_with_no_text_is_refused(tmp_path):
    log = tmp_path / "chat.csv"
    log.write_text("session_id,role,content\n1,user,\n1,assistant,\n")
    with pytest.raises(reactune.InputError, match=r"chat.csv:2: no message has any text"):
        reactune.import_logs([log], tmp_path / "runs.jsonl")


def test_an_id_that_pandas_saved_as_a_float_names_its_run(read, tmp_path):
    (tmp_path / "outcomes.csv").write_text("id,success\n7.0,1\n7.5,0\n")
    records = [{"id": number, "messages": CHAT} for number in (7, 70, 7.5)]
    read(records, f"logs.outcomes={tmp_path / 'outcomes.csv'}")
    assert [run.outcome for run in read.runs] == ["success", "unverified", "failure"]


@pytest.mark.parametrize(
    ("key", "values"),
    [("turn", ["8", "9", "10", "11"]), ("created_at", [f"2026-01-05 10:0{n}" for n in range(4)])],
)
def test_messages_that_were_exported_newest_first_are_put_in_order(read, key, values):
    rows = [item | {"session_id": "s", key: at} for item, at in zip(CHAT, values, strict=True)]
    assert read(rows) == read(rows[::-1]) == RIGHT


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ({"return_type": "give_up_and_restart"}, "failure"),
        ({"message": "I could not.", "task_completed": "false"}, "failure"),
        ({"message": ANSWER, "task_completed": "true"}, "unverified"),
    ],
)
def test_a_run_that_gives_up_is_a_failure(read, arguments, outcome):
    finish = {"id": "f", "function": {"name": "Finish", "arguments": json.dumps(arguments)}}
    read([{"messages": [*CHAT[:3], CALLING | {"tool_calls": [finish]}]}])
    assert read.runs[0].outcome == outcome


def test_the_path_in_a_warning_reads_a_listed_score(read):
    record = {"messages": CHAT, "scores": [{"name": "correct", "value": 0}]}
    read([record], "logs.fields.outcome=scores.0.value")
    assert read.runs[0].outcome == "failure"
