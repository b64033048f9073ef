import pytest

import reactune
from provider import delta
from reactune.prompts.clients import Client
from reactune.prompts.scratchpads import scratchpad_start
from reactune_serve.protocols.replies import read_reply
from reactune_serve.protocols.tokens import estimate_tokens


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
