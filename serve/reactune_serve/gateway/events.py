"""Encodes the server-sent events that the gateway writes itself.

The teacher's own events never pass through here: they are relayed as bytes.
"""

from collections.abc import Iterable

import orjson
from sse_starlette import ServerSentEvent

from reactune_serve.protocols.interface import StreamEvent

EVENT_STREAM = "text/event-stream"
"""The content type of a stream."""


def encode_events(events: Iterable[StreamEvent]) -> bytes:
    """Return the bytes of `events`, as they are sent to a client."""
    return b"".join(map(_encode_event, events))


def _encode_event(event: StreamEvent) -> bytes:
    data = event.data
    if not isinstance(data, str):
        data = orjson.dumps(data).decode()
    # OpenAI ends its lines with "\n". The encoder's default is "\r\n".
    return ServerSentEvent(data, event=event.name, sep="\n").encode()
