"""What must hold for every protocol in the table, and the exact bytes of our own streams."""

import re
import subprocess
import sys

import pytest

from reactune_serve.gateway.events import encode_events
from reactune_serve.protocols.anthropic import MESSAGES
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.completions import COMPLETIONS
from reactune_serve.protocols.interface import OutgoingReply, StreamEvent
from reactune_serve.protocols.plain_chat import NotChatError
from reactune_serve.protocols.replies import read_reply
from reactune_serve.protocols.requests import as_chat
from reactune_serve.protocols.responses import RESPONSES
from reactune_serve.protocols.table import PROTOCOLS
from reactune_serve.protocols.usage import Usage

USAGE = Usage(prompt_tokens=7, completion_tokens=3)
TEXT = '桃 "costs"\r\n\n3\u2028data: [DONE]'
QUESTION = {"role": "user", "content": "Fig?"}
REQUESTS = {
    CHAT: {"messages": [QUESTION]},
    COMPLETIONS: {"prompt": "Fig?"},
    MESSAGES: {"messages": [QUESTION]},
    RESPONSES: {"input": "Fig?"},
}
"""The same request in each protocol. A new protocol needs a line here."""


def stream_of(path, reply):
    protocol = PROTOCOLS[path]
    body = REQUESTS[path] | {"model": "m", "stream_options": {"include_usage": True}}
    return encode_events(protocol.split_into_events(body, protocol.write_reply(body, reply)))


@pytest.mark.parametrize("path", PROTOCOLS)
def test_a_request_is_read_as_plain_chat(path):
    assert as_chat(path, REQUESTS[path]) == {"messages": [QUESTION], "tools": []}
    with pytest.raises(NotChatError, match="unreadable_request"):
        as_chat(path, {})


@pytest.mark.parametrize("cut_off", [False, True])
@pytest.mark.parametrize("path", PROTOCOLS)
def test_a_reply_that_we_write_reads_back_the_same(path, cut_off):
    outgoing = OutgoingReply({"role": "assistant", "content": TEXT}, USAGE, cut_off)
    whole = PROTOCOLS[path].write_reply({"model": "m"}, outgoing)
    for reply in (read_reply(whole), read_reply(stream_of(path, outgoing).decode())):
        assert (reply.message, reply.cut_off) == (outgoing.message, cut_off)
        assert (reply.model, reply.usage) == ("m", USAGE)


@pytest.mark.parametrize("path", PROTOCOLS)
def test_the_last_event_pattern_finds_only_the_last_event(path):
    stream = stream_of(path, OutgoingReply({"role": "assistant", "content": TEXT}, USAGE))
    *earlier, last = stream.removesuffix(b"\n\n").split(b"\n\n")
    pattern = re.compile(PROTOCOLS[path].last_event_pattern, re.MULTILINE)
    assert pattern.search(last)
    assert not any(pattern.search(event) for event in earlier)


def test_events_are_framed_as_openai_frames_them():
    events = [StreamEvent({"a": "桃\n"}, name="error"), StreamEvent("[DONE]")]
    assert encode_events(events) == 'event: error\ndata: {"a":"桃\\n"}\n\ndata: [DONE]\n\n'.encode()


def test_the_protocols_and_the_cascade_need_no_web_framework():
    code = "import sys, reactune_serve.gateway.cascade; assert 'starlette' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
