"""Reads a reply of any protocol, whole or streamed, as one chat message.

A log does not always say which route a reply came from, so its shape decides the protocol.
"""

from collections.abc import Iterator

from reactune_serve.base.json_values import Json, loads
from reactune_serve.protocols.choices import DONE
from reactune_serve.protocols.interface import Reply
from reactune_serve.protocols.plain_chat import NotChatError
from reactune_serve.protocols.table import PROTOCOLS

__all__ = ["Reply", "read_reply"]

_BYTE_ORDER_MARK = "\ufeff"
_DATA_PREFIX = "data:"


def read_reply(body: str | Json) -> Reply | None:
    """Read a JSON object, its text, or a stream. Returns None for an error or what is no reply."""
    try:
        if not isinstance(body, str):
            return _read_whole(body)
        body = body.removeprefix(_BYTE_ORDER_MARK)
        if body.lstrip().startswith("{"):
            return _read_whole(loads(body))
        return _read_stream(body)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, NotChatError):
        return None


def _read_whole(payload: Json) -> Reply | None:
    if payload.get("error"):
        return None
    for protocol in PROTOCOLS.values():
        if reply := protocol.read_reply(payload):
            return reply
    return None


def _read_stream(stream: str) -> Reply | None:
    events = list(_parse_events(stream))
    for protocol in PROTOCOLS.values():
        payload = protocol.join_stream(events)
        if payload is not None:
            return _read_whole(payload)
    return None


def _parse_events(stream: str) -> Iterator[Json]:
    """Yield the JSON data of each server-sent event."""
    stream = stream.replace("\r\n", "\n").replace("\r", "\n")
    events = stream.split("\n\n")
    if not stream.endswith("\n"):
        events.pop()  # The stream broke off inside its last event.
    for event in events:
        lines = [line for line in event.split("\n") if line.startswith(_DATA_PREFIX)]
        data = "\n".join(line.removeprefix(_DATA_PREFIX) for line in lines).strip()
        if data and data != DONE:
            yield loads(data)
