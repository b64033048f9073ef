"""Every reply that the gateway writes must be valid for the official SDKs' types."""

import re

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from provider import calling
from reactune_serve.protocols.interface import OutgoingReply
from reactune_serve.protocols.table import PROTOCOLS
from reactune_serve.protocols.usage import Usage

USAGE = Usage(prompt_tokens=7, completion_tokens=3, cached_tokens=2)
CALLS = [call for name in ("fig", "桃") for call in calling("price", name=name)["tool_calls"]]
REPLIES = {
    "text": OutgoingReply({"role": "assistant", "content": "3"}, USAGE),
    "empty": OutgoingReply({"role": "assistant", "content": None}, USAGE),
    "cut off": OutgoingReply({"role": "assistant", "content": "It"}, USAGE, cut_off=True),
    "calls": OutgoingReply({"role": "assistant", "content": "Look.", "tool_calls": CALLS}, USAGE),
}
TOOL = {"type": "function", "name": "price", "parameters": {"type": "object"}}
BODIES = [
    {"model": "m", "tools": [TOOL], "stream_options": {"include_usage": True}},
    dict.fromkeys(["model", "tools", "tool_choice", "parallel_tool_calls"]),
]


@pytest.mark.parametrize(
    ("path", "whole_type", "event_type"),
    [
        ("/v1/chat/completions", ChatCompletion, ChatCompletionChunk),
        ("/v1/responses", Response, ResponseStreamEvent),
        ("/v1/messages", Message, RawMessageStreamEvent),
        ("/v1/messages", BetaMessage, BetaRawMessageStreamEvent),
        ("/v1/completions", Completion, Completion),
    ],
    ids=["chat", "responses", "anthropic", "anthropic-beta", "completions"],
)
def test_a_reply_and_each_of_its_events_is_valid(path, whole_type, event_type):
    protocol, events = PROTOCOLS[path], TypeAdapter(event_type)
    for name, reply in REPLIES.items():
        for body in BODIES:
            payload = protocol.write_reply(body, reply)
            whole_type.model_validate(payload)
            *earlier, last = [event.data for event in protocol.split_into_events(body, payload)]
            assert earlier, name
            for data in earlier if last == "[DONE]" else [*earlier, last]:
                events.validate_python(data)


def test_anthropic_gets_call_ids_and_blocks_that_it_accepts_back():
    calls = [call | {"id": "functions.price:0"} for call in CALLS]
    reply = OutgoingReply({"content": "\n", "tool_calls": calls}, USAGE)
    first, second = PROTOCOLS["/v1/messages"].write_reply({}, reply)["content"]
    assert first["id"] != second["id"]
    assert re.fullmatch(r"[\w-]+", first["id"] + second["id"], re.ASCII)
