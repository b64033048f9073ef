"""A scripted teacher with each provider's rules takes over after a scripted student's call."""

import json
import uuid

import pytest

import reactune
from provider import Provider, as_json, calling, recorded
from scripted_student import CHAT, FUNCTION, MARKUP, NATIVE, SCHEMA, SYSTEM, outcome, write_model
from support import failure

RESPONSES = "/v1/responses"
ASKED = {
    "model": "gpt-4o",
    "instructions": SYSTEM["content"],
    "tools": [{"type": "function", **FUNCTION}],
}


@pytest.fixture
def student():
    with Provider() as server:
        server.script, server.reply = [MARKUP], lambda _: "It is 3."
        yield server


@pytest.fixture
def cascade(start, student):
    write_model("model")
    settings = ["mode=cascade", "models=model", f"replicas={student.url}", "verify=false"]
    return lambda: start(*settings)


def gemini(body):
    calls = [message["tool_calls"][0] for message in body["messages"] if "tool_calls" in message]
    placeholder = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    if any(call.get("extra_content") != placeholder for call in calls):
        return 400, [{"error": {"message": "Function call is missing a thought_signature."}}]
    return "Sorry."


def deepseek(body):
    if any("tool_calls" in each and "reasoning_content" not in each for each in body["messages"]):
        return failure(400, "The `reasoning_content` in the thinking mode must be passed back.")
    return "Sorry."


def after_failed_call(message):
    result = {
        "role": "tool",
        "tool_call_id": message["tool_calls"][0]["id"],
        "content": "Error: no",
    }
    return NATIVE | {"messages": [*NATIVE["messages"], message, result]}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("rules", [gemini, deepseek])
def test_the_teacher_accepts_a_students_call(cascade, start, paid, rules, stream):
    paid.reply = rules
    message = cascade().post(CHAT, json=NATIVE).json()["choices"][0]["message"]
    start.stop()  # A gateway that never saw the call must know it too.
    http, body = cascade(), after_failed_call(message) | {"stream": stream}
    assert [outcome(http.post(CHAT, json=body)) for _ in range(2)] == ["after_tool_error"] * 2
    assert len(paid.requests) == 3
    assert [json.loads(record["request"]) for record in recorded()[1:]] == [body] * 2

    raw = json.dumps(after_failed_call(calling("price", name="fig")), indent=3).encode()
    assert http.post(CHAT, content=raw).status_code == 400
    assert [sent for _, _, sent in paid.raw[3:]] == [raw]


def test_a_repair_that_does_not_help_is_tried_once(cascade, paid):
    paid.reply = lambda _: failure(400, "Bad thought_signature.")
    http = cascade()
    body = after_failed_call(http.post(CHAT, json=NATIVE).json()["choices"][0]["message"])
    assert [http.post(CHAT, json=body).status_code for _ in range(2)] == [400, 400]
    assert len(paid.requests) == 3


def test_claude_thinks_again_once_the_turn_with_a_students_call_is_over(cascade, paid):
    def claude(_):
        body = paid.requests[-1]
        if body.get("thinking") and isinstance(body["messages"][-1]["content"], list):
            return failure(400, "A final `assistant` message must start with a thinking block.")
        return "Sorry."

    paid.reply, http = claude, cascade()
    tool = {"name": "price", "description": FUNCTION["description"], "input_schema": SCHEMA}
    asked = {"model": "claude", "max_tokens": 2000, "system": SYSTEM["content"], "tools": [tool]}
    asked["thinking"] = {"type": "enabled", "budget_tokens": 1024}
    messages = [{"role": "user", "content": "Fig?"}]
    blocks = http.post("/v1/messages", json=asked | {"messages": messages}).json()["content"]
    result = {"type": "tool_result", "tool_use_id": blocks[-1]["id"], "content": "Error: no"}
    messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    response = http.post("/v1/messages", json=asked | {"messages": messages})
    assert outcome(response) == "after_tool_error"
    reactune.switch("teacher", url=http.v1)
    messages += [{"role": "assistant", "content": "Sorry."}, {"role": "user", "content": "Plum?"}]
    assert http.post("/v1/messages", json=asked | {"messages": messages}).is_success
    assert ["thinking" in sent for sent in paid.requests] == [True, False, True]


def teachers_call(_):
    ids = {"id": f"fc_{uuid.uuid4().hex}", "call_id": f"call_{uuid.uuid4().hex}"}
    call = {"type": "function_call", **ids, "name": "price", "arguments": '{"name": "plum"}'}
    thought = {"type": "reasoning", "id": f"rs_{uuid.uuid4().hex}", "summary": []}
    return as_json(200, {"id": f"resp_{uuid.uuid4().hex}", "output": [thought, call]})


def referring_to(response, result):
    """The items with which a client that sends references goes on after a call."""
    output = response.json()["output"]
    call_id = output[-1]["call_id"]
    references = [{"type": "item_reference", "id": item["id"]} for item in output]
    return [*references, {"type": "function_call_output", "call_id": call_id, "output": result}]


def test_references_reach_the_student_the_teacher_and_import(cascade, paid):
    paid.reply, http = teachers_call, cascade()
    items, outcomes = [{"role": "user", "content": "Fig?"}], []
    for result in ("Error: no", "Error: none", "3", None):
        response = http.post(RESPONSES, json=ASKED | {"input": items})
        outcomes.append(outcome(response))
        items = items + referring_to(response, result) if result else items
    assert outcomes == ["student", "after_tool_error", "after_tool_error", "student"]
    _, students, _, *teachers, _ = paid.requests[1]["input"]
    assert (students["name"], "id" in students, teachers) == ("price", False, items[3:5])
    reactune.import_logs(["traffic"], "again.jsonl")
    (run,) = reactune.read_trajectories("again.jsonl")
    assert ([call.observation for call in run.calls], run.answer) == (
        ["Error: no", "Error: none", "3"],
        "It is 3.",
    )


def test_the_teacher_never_gets_an_id_that_a_student_made(cascade, start, paid):
    paid.reply, question = teachers_call, {"role": "user", "content": "Fig?"}
    first = cascade().post(RESPONSES, json=ASKED | {"input": [question]})
    start.stop()
    http, (reference, result) = cascade(), referring_to(first, "Error: no")
    forgotten = [
        {"input": [question, reference, result]},
        {"input": [result], "previous_response_id": first.json()["id"]},
    ]
    for fields in forgotten:
        assert "does not remember" in http.post(RESPONSES, json=ASKED | fields).text
    whole = [question, *first.json()["output"], result]
    assert outcome(http.post(RESPONSES, json=ASKED | {"input": whole})) == "after_tool_error"
    (sent,) = paid.requests
    assert (reference["id"] in json.dumps(sent), len(sent["input"])) == (False, 3)
