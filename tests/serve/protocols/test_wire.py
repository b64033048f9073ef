import json

import pytest

import reactune
from provider import delta
from reactune.prompts.clients import Client
from reactune.prompts.scratchpads import scratchpad_start
from reactune_serve.protocols.plain_chat import NotChatError
from reactune_serve.protocols.replies import read_reply
from reactune_serve.protocols.requests import as_chat
from reactune_serve.protocols.tokens import estimate_tokens
from reactune_serve.protocols.usage import read_usage
from support import write_lines

ARGUMENTS = '{"a": {"b": 1}}'


def part(name=None, arguments="", **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


@pytest.mark.parametrize(
    "parts",
    [
        [part("f", id="a", index=0), part("g", id="b", index=1)]
        + [part(arguments="{}", index=i) for i in (1, 0)],
        [
            part("f", "{", id="a", index=1),
            part(None, "}", index=1),
            part("g", "{}", id="b", index=2),
        ],
        [
            part("f", "{", id="a", index=0),
            part("f", "}", id="a", index=0),
            part("g", "{}", id="b", index=0),
        ],
        [part("f", "{}", id=""), part("g", "{}", id="")],
    ],
    ids=["interleaved", "from-one", "one-index", "no-index-or-id"],
)
def test_streamed_calls_are_assembled_however_they_are_numbered(parts):
    stream = b"".join(delta(tool_calls=[each]) for each in parts).decode()
    calls = read_reply(stream).message["tool_calls"]
    assert [tuple(call["function"].values()) for call in calls] == [("f", "{}"), ("g", "{}")]


@pytest.mark.parametrize(
    "later",
    [
        [part(None, ARGUMENTS[5:], id="null")],
        [part("f", ARGUMENTS[5:-1], id="null"), part("f", "}", id="null")],
        [part(None, ARGUMENTS[5:]), part("f", ARGUMENTS, id="a")],
        [part(None, ARGUMENTS[5:]), part("f", ARGUMENTS.replace(" ", ""))],
        [part(None, ARGUMENTS[5:], id="a"), part("f", json.dumps(ARGUMENTS), id="a")],
    ],
    ids=["null-id", "name-repeated", "summary", "summary-without-id", "summary-encoded-twice"],
)
def test_a_summary_or_the_id_null_does_not_change_a_streamed_call(later):
    parts = [part("f", ARGUMENTS[:5], id="a"), *later]
    stream = b"".join(delta(tool_calls=[each | {"index": 0}]) for each in parts).decode()
    (call,) = read_reply(stream).message["tool_calls"]
    assert (call["id"], call["function"]) == ("a", {"name": "f", "arguments": ARGUMENTS})


@pytest.mark.parametrize("index", [True, False])
def test_calls_that_all_have_the_id_null_import_as_one_run(tmp_path, index):
    parts = [part("price", json.dumps({"name": name}), id="null") for name in ("fig", "plum")]
    pieces = [each | ({"index": n} if index else {}) for n, each in enumerate(parts)]
    first = [{"role": "user", "content": "Fig and plum?"}]
    results = [{"role": "tool", "tool_call_id": "null", "content": price} for price in "39"]
    second = [*first, {"role": "assistant", "tool_calls": parts}, *results]
    replies = [b"".join(delta(tool_calls=[each]) for each in pieces), delta("stop", content="12")]
    log = [
        {"request": {"messages": messages}, "response": reply.decode()}
        for messages, reply in zip([first, second], replies, strict=True)
    ]
    reactune.import_logs([write_lines(tmp_path / "log.jsonl", log)], tmp_path / "runs.jsonl")
    (run,) = reactune.read_trajectories(tmp_path / "runs.jsonl")
    assert [(call.arguments["name"], call.observation) for call in run.calls] == [
        ("fig", "3"),
        ("plum", "9"),
    ]
    assert not any(step.masked for step in run.steps)


@pytest.mark.parametrize("line_end", ["\n", "\r", "\r\n"])
def test_a_stream_may_have_a_byte_order_mark_and_any_line_end(line_end):
    stream = delta(content="Hel", reasoning_content="Hm.") + delta("stop", content="lo")
    message = read_reply("\ufeff" + stream.decode().replace("\n", line_end)).message
    assert (message["content"], message["reasoning_content"]) == ("Hello", "Hm.")


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}, (10, 105, 0, 0)),
        ({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": None}, (10, 5, 0, 0)),
        ({"input_tokens": 0, "output_tokens": 5, "cache_read_input_tokens": 8}, (8, 5, 8, 0)),
        (
            {"prompt_tokens": 10, "completion_tokens": 5, "cache_creation_input_tokens": 8},
            (10, 5, 0, 8),
        ),
        (
            {"input_tokens": 10, "output_tokens": 5}
            | {"input_tokens_details": {"cached_tokens": 3, "cache_write_tokens": 99}},
            (10, 5, 3, 7),
        ),
    ],
    ids=["hidden-reasoning", "no-total", "anthropic", "anthropic-as-chat", "responses"],
)
def test_usage_counts_hidden_reasoning_and_each_kind_of_cached_token(usage, expected):
    read = read_usage(usage)
    counts = (read.prompt_tokens, read.completion_tokens, read.cached_tokens)
    assert (*counts, read.cache_write_tokens) == expected


def test_reasoning_is_left_out_and_another_reference_has_its_own_reason():
    question = {"role": "user", "content": "Fig?"}
    reasoning = [{"type": "reasoning", "summary": []}, {"type": "item_reference", "id": "rs_1"}]
    assert as_chat("/v1/responses", {"input": [question, *reasoning]})["messages"] == [question]
    for reference in ({"type": "item_reference", "id": "msg_1"}, {"id": "fc_1"}):
        with pytest.raises(NotChatError, match="item_reference"):
            as_chat("/v1/responses", {"input": [question, reference]})


def test_an_inline_image_is_not_priced_as_text():
    assert 1000 < estimate_tokens({"url": "data:image/png;base64," + "QUJD" * 1_000_000}) < 1100


@pytest.mark.parametrize(
    ("dialect", "scratchpad"),
    [
        ("react", "Thought:Action: price\nAction Input: fig\nObservation: Error: no\nThought: "),
        ("react", '```\n{"action": "price", "action_input": "fig"}\n```\nObservation: Error: no'),
        ("json", '{"tool_names": "price", "args_list": {"price": {"input": "fig"}}}\nError: no'),
        ("bracket", "Thought 1: Look.\nAction 1: price[fig]\nObservation 1: Error: no\nThought 2:"),
    ],
)
def test_a_scratchpad_is_read_without_the_request_before(dialect, scratchpad):
    text = f"Fig?\n{scratchpad}"
    asked, step = Client(reactune.get_dialect(dialect), ()).turns(
        [{"role": "user", "content": text}]
    )
    (call,) = step.calls
    assert (asked.text, call.arguments, call.failed) == ("Fig?", {"input": "fig"}, True)
    assert text[: scratchpad_start(text)] == "Fig?\n"
