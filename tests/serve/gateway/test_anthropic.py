"""Anthropic's own SDK, through the gateway, with a scripted teacher and a scripted student."""

import json
from pathlib import Path

import anthropic
import pytest
from anthropic.types import ErrorResponse, Message

import provider_anthropic
import reactune
from provider import Raw, calling, recorded
from recorded_student import student_of_recording
from support import cli_json

MODEL = "claude-sonnet-4-5"
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TOOL = {"name": "price", "description": "Get a price.", "input_schema": SCHEMA}
CACHE = {"cache_control": {"type": "ephemeral"}}
QUESTION = {"role": "user", "content": "Price of fig"}
ASK = {"model": MODEL, "max_tokens": 100, "messages": [QUESTION]}
MARKUP = '<tool_call>\n{"name": "price", "arguments": {"name": "桃"}}\n</tool_call>'
THOUGHT = "A private thought."


@pytest.fixture
def connect():
    clients = []

    def connect(http, path="", api_key="none"):
        url = http.v1.removesuffix("/v1") + path
        clients.append(anthropic.Anthropic(base_url=url, api_key=api_key, max_retries=0))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


def converse(client, fruit, *, streamed, error=False, **options):
    """Runs an agent until it answers. Its cache mark moves to the last block of each request."""
    messages, replies = [{"role": "user", "content": [{"type": "text", "text": fruit}]}], []
    system = [{"type": "text", "text": "Sell fruit.", **CACHE}]
    while not replies or replies[-1].stop_reason == "tool_use":
        *earlier, last = messages
        marked = last | {"content": [*last["content"][:-1], last["content"][-1] | CACHE]}
        request = ASK | {"system": system, "tools": [TOOL], "messages": [*earlier, marked]}
        if streamed:
            with client.messages.stream(**request, **options) as stream:
                replies.append(stream.get_final_message())
        else:
            replies.append(client.messages.create(**request, **options))
        Message.model_validate(replies[-1].to_dict())
        blocks = replies[-1].content
        result = {"type": "tool_result", "content": "3", "is_error": error}
        results = [result | {"tool_use_id": call.id} for call in blocks if call.type == "tool_use"]
        messages += [
            {"role": "assistant", "content": blocks},
            {"role": "user", "content": results},
        ]
    return replies


def teach(body):
    if body["messages"][-1]["role"] == "tool":
        return "It costs 3."
    call = calling("price", name=body["messages"][-1]["content"])
    return call | {"reasoning_content": THOUGHT}


@pytest.fixture
def serving(start, paid, connect):
    """Records two runs, formats them, and serves a scripted student that knows their prompt."""
    paid.reply, http = teach, start()
    for fruit in ("fig", "plum"):
        converse(connect(http, f"/sessions/{fruit}"), fruit, streamed=fruit == "fig")
        http.post("/feedback", json={"session": fruit, "success": True})
    with student_of_recording(start) as (http, student):
        runs = reactune.read_trajectories("runs.jsonl")
        assert [(len(run.calls), run.outcome) for run in runs] == [(1, "success")] * 2
        yield connect(http), student


@pytest.mark.parametrize("streamed", [False, True])
def test_a_student_of_recorded_traffic_answers_the_sdk(serving, paid, streamed):
    client, student = serving
    rows = Path("rows.jsonl").read_text(encoding="utf-8")
    assert "It costs 3." in rows
    assert THOUGHT not in rows
    student.script, asked_before = [MARKUP, "It costs 3."], len(paid.requests)
    options = {"thinking": {"type": "adaptive"}, "stop_sequences": ["END"]}
    call, answer = converse(client, "桃", streamed=streamed, **options)
    assert len(paid.requests) == asked_before
    ((name, arguments),) = [(block.name, block.input) for block in call.content]
    assert (name, arguments, call.model) == ("price", {"name": "桃"}, MODEL)
    assert (answer.content[0].text, answer.stop_reason) == ("It costs 3.", "end_turn")
    assert (answer.usage.input_tokens, answer.usage.output_tokens) == (1000, 100)
    assert student.requests[0]["stop"] == ["END"]
    assert "Sell fruit" not in json.dumps(student.requests)


def test_the_step_after_a_result_that_is_marked_as_an_error_goes_to_the_teacher(serving):
    client, student = serving
    student.script = [MARKUP]
    converse(client, "桃", streamed=True, error=True)
    first, second = recorded()[-2:]
    assert (first["served_by"], second["served_by"]) == ("student", "teacher")
    assert second["escalation"]["reason"] == "after_tool_error"


def test_an_imported_run_keeps_error_marks_and_cache_counts(start, paid, connect):
    paid.reply = teach
    paid.usage |= {"cache_read_input_tokens": 700, "cache_creation_input_tokens": 200}
    converse(connect(start()), "fig", streamed=True, error=True)
    cli_json("import", "traffic", "-o", "runs.jsonl")
    (run,) = reactune.read_trajectories("runs.jsonl")
    step = run.steps[0]
    assert (step.calls[0].failed, step.reasoning) == (True, THOUGHT)
    counts = {"prompt_tokens": 1000, "cached_tokens": 700, "cache_write_tokens": 200}
    assert step.usage.model_dump() == counts | {"completion_tokens": 100}


@pytest.mark.parametrize("streamed", [False, True])
def test_cache_reads_and_writes_have_their_own_prices(start, paid, streamed):
    paid.usage |= {"cache_read_input_tokens": 700, "cache_creation_input_tokens": 200}
    paid.script, http = ["3"], start()
    http.post("/v1/messages", json=ASK | {"stream": streamed})
    expected = (100 * 3 + 700 * 0.3 + 200 * 3.75 + 100 * 15) / 1e6
    assert http.get("/stats").json()["spend"]["usd"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("suffix", "prefix"),
    [("", ""), ("/v1", ""), ("/anthropic", "/anthropic"), ("/v1/messages", "")],
)
def test_keys_go_in_x_api_key_to_an_upstream_in_any_spelling(
    start, paid, connect, monkeypatch, suffix, prefix
):
    monkeypatch.setenv("REACTUNE_GATEWAY_KEYS", "client-one")
    monkeypatch.setenv("OPENAI_API_KEY", "teachers-key")
    paid.script, http = ["3"], start(f"upstream={paid.url.removesuffix('/v1')}{suffix}")
    with pytest.raises(anthropic.AuthenticationError) as refusal:
        connect(http, api_key="wrong").messages.create(**ASK)
    assert ErrorResponse.model_validate(refusal.value.body).error.type == "authentication_error"
    connect(http, api_key="client-one").beta.messages.create(**ASK, extra_query={"beta": "true"})
    ((path, headers, _),) = paid.raw
    assert path == f"{prefix}/v1/messages?beta=true"
    assert (headers.get_all("x-api-key"), headers["authorization"]) == (["teachers-key"], None)


def test_count_tokens_is_relayed_or_estimated_and_never_charged(start, paid, connect):
    http = start("cap_usd=0")
    count = connect(http).messages.with_raw_response.count_tokens
    exact = count(model=MODEL, messages=[QUESTION])
    assert (exact.parse().input_tokens, exact.headers.get("x-reactune-estimated")) == (1000, None)
    paid.script = [(404, {"error": "No such route"}), (401, {"error": "Bad key"})]
    estimate = count(model=MODEL, messages=[QUESTION], system="word " * 300)
    assert 300 < estimate.parse().input_tokens < 600
    assert estimate.headers["x-reactune-estimated"] == "true"
    with pytest.raises(anthropic.AuthenticationError):
        count(model=MODEL, messages=[QUESTION])
    assert (recorded(), http.get("/stats").json()["spend"]["usd"]) == ([], 0)
    with pytest.raises(anthropic.RateLimitError) as refusal:
        connect(http).messages.create(**ASK)
    assert "cap" in ErrorResponse.model_validate(refusal.value.body).error.message


def test_a_stream_that_breaks_off_is_an_error_for_the_sdk(start, paid, connect):
    whole = provider_anthropic.write(ASK, {"content": "It costs 3."}, paid.usage)
    paid.script = [Raw(provider_anthropic.stream(whole)[:4])]
    with pytest.raises(anthropic.APIStatusError, match="broke off") as failure:
        list(connect(start()).messages.create(**ASK, stream=True))
    assert ErrorResponse.model_validate(failure.value.body).error.type == "api_error"
    assert recorded()[0]["ended"] == "upstream_broke"


def test_the_rest_of_a_prefilled_reply_is_not_trained_on(start, paid):
    paid.reply = lambda _: '"price": 3}'
    messages = [{"role": "user", "content": "Price of fig"}, {"role": "assistant", "content": "{"}]
    start().post("/v1/messages", json={"model": "claude", "max_tokens": 9, "messages": messages})
    start.stop()
    reactune.import_logs(["traffic"], "runs.jsonl")
    (run,) = reactune.read_trajectories("runs.jsonl")
    assert [step.masked for step in run.steps] == ["not_recorded", "prefill"]
