"""Forwards the teacher's stream event by event, and holds back the events that close it."""

import codecs
import re
from collections.abc import AsyncIterable, Awaitable, Callable

from reactune_serve.gateway.exchange import Exchange
from reactune_serve.protocols.table import PROTOCOLS

# A JSON string escapes quotation marks and line breaks, so a reply's own text cannot match these.
_FINISH_REASON = re.compile(rb'"(?:finish|stop)_reason":\s*"\w')
_LAST_EVENT = re.compile(
    b"|".join(sorted({protocol.last_event_pattern for protocol in PROTOCOLS.values()})),
    re.MULTILINE,
)
# An empty line ends an event, and a line may end with LF, CR or both.
_EVENT_SEPARATORS = (b"\n\n", b"\r\r", b"\n\r\n")
_SEPARATOR_OVERLAP = max(map(len, _EVENT_SEPARATORS)) - 1
"""How many bytes of a separator may have come in the chunk before."""


async def forward_events(
    exchange: Exchange, chunks: AsyncIterable[bytes], send: Callable[[bytes], Awaitable[None]]
) -> tuple[bytes, bool]:
    """Add `chunks` to the exchange's response, and `send` each whole event as it arrives.

    Returns the bytes that were held back, and whether the stream reached its end.
    """
    received = exchange.response
    sent_end = scanned_end = 0
    has_finish_reason = False
    # With several choices, the others go on after the first has finished.
    has_one_choice = exchange.body.get("n") in (None, 1)
    async for chunk in chunks:
        search_start = max(scanned_end, len(received) - _SEPARATOR_OVERLAP)
        received += chunk
        events_end = _end_of_whole_events(received, search_start)
        if not events_end:
            continue
        new_events = bytes(received[scanned_end:events_end])
        scanned_end = events_end
        if _has_last_event(new_events):
            return bytes(received[sent_end:]), True
        if not has_finish_reason and _FINISH_REASON.search(new_events):
            has_finish_reason = True
        if not (has_finish_reason and has_one_choice):
            await send(bytes(received[sent_end:events_end]))
            sent_end = events_end
    # The last event may lack its separator, and so not have been scanned yet.
    reached_end = has_finish_reason or _has_last_event(bytes(received[scanned_end:]))
    return bytes(received[sent_end:]), reached_end


def _has_last_event(events: bytes) -> bool:
    return bool(_LAST_EVENT.search(events.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n")))


def _end_of_whole_events(stream: bytearray, start: int) -> int:
    """Return where the last whole event ends, or 0 if none ends after `start`."""
    end = 0
    for separator in _EVENT_SEPARATORS:
        position = stream.rfind(separator, start)
        if position >= 0:
            end = max(end, position + len(separator))
    return end
