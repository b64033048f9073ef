"""Sends server-sent events in the same way from the embedded engine and the job server."""

import math
from collections.abc import AsyncIterable
from dataclasses import dataclass

from sse_starlette import EventSourceResponse, ServerSentEvent

# The library's default is "\r\n", and some clients split the stream at "\n" only.
_LINE_END = "\n"
_NO_PINGS = 0


@dataclass(frozen=True)
class KeepAlive:
    """A comment that is sent at intervals, so that proxies keep a quiet stream open."""

    comment: str
    interval_s: float

    def event(self) -> ServerSentEvent:
        """Return the comment as an event, which clients ignore."""
        return ServerSentEvent(comment=self.comment, sep=_LINE_END)


def stream_events(
    events: AsyncIterable[str | dict[str, str]], keep_alive: KeepAlive | None = None
) -> EventSourceResponse:
    """Return a response that sends `events`, and closes them if the client disconnects.

    An event is either its data, or a dict with `id`, `event` and `data`. A shutdown does not end
    the stream, so the server must set uvicorn's `timeout_graceful_shutdown`.
    """
    # By default the library cuts every stream once any uvicorn server in the process has had a
    # signal, and it never resets that flag. With no limit on the grace period, the flag has no
    # effect, and each server decides for itself how long its streams may go on.
    response = EventSourceResponse(
        events, sep=_LINE_END, ping=_NO_PINGS, shutdown_grace_period=math.inf
    )
    if keep_alive:
        response.ping_interval = keep_alive.interval_s
        response.ping_message_factory = keep_alive.event
    return response
