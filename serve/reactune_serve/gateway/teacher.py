"""Passes a request to the teacher and its reply back, byte for byte and as it arrives."""

import re
from collections.abc import Callable
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from reactune_serve.base.urls import is_loopback_url
from reactune_serve.gateway.events import EVENT_STREAM, encode_events
from reactune_serve.gateway.exchange import Ending, Exchange, RawHeaders
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.protocols.interface import StreamEvent
from reactune_serve.protocols.table import PROTOCOLS

Close = Callable[[Exchange, Ending], None]
"""Records an exchange, given how it ended. It is called before the last chunk is sent."""
Intercept = Callable[[bytes], bool]
"""Gets the teacher's refusal of an invalid request. True means that the caller will try again."""

KEY_HEADERS = ("authorization", "api-key", "x-api-key")
"""The headers in which a client may send its API key."""

# These describe one connection or one encoding of the body, so they are not passed on.
_CONNECTION_HEADERS = {
    *("host", "connection", "keep-alive", "te", "trailer", "upgrade", "expect", "date", "server"),
    *("transfer-encoding", "content-length", "accept-encoding", "content-encoding"),
    *("proxy-authorization", "proxy-authenticate"),
}
_INVALID_REQUEST_STATUSES = (400, 422)
_CONNECTION_ERRORS = (aiohttp.ClientError, TimeoutError)

# A JSON string escapes quotation marks and line breaks, so a reply's own text cannot match these.
_FINISH_REASON = re.compile(rb'"finish_reason":\s*"\w')
_LAST_EVENT = re.compile(
    b"|".join(sorted({protocol.last_event_pattern for protocol in PROTOCOLS.values()})),
    re.MULTILINE,
)
_EVENT_SEPARATORS = (b"\n\n", b"\r\n\r\n")
_SEPARATOR_OVERLAP = max(map(len, _EVENT_SEPARATORS)) - 1
"""How many bytes of a separator may have come in the chunk before."""


class Teacher:
    """The teacher's server.

    A `key`, even an empty one, replaces the client's. With None, the client's key is passed on.
    """

    def __init__(self, http: aiohttp.ClientSession, base_url: str, key: str | None) -> None:
        self.base_url = base_url.rstrip("/").removesuffix("/chat/completions")
        if not urlsplit(self.base_url).path:
            self.base_url += "/v1"
        self.key = key
        self._http = http
        self._proxy = _proxy_for(self.base_url)

    async def relay(
        self, exchange: Exchange, body: bytes, close: Close, intercept: Intercept | None = None
    ) -> None:
        """Send `body` to the teacher, and its reply to the client. A failure is a 502 or 504.

        If `intercept` takes the reply, nothing is sent and the exchange stays open.
        """
        try:
            async with self._request(exchange, body) as reply:
                is_invalid = reply.status in _INVALID_REQUEST_STATUSES
                if intercept and is_invalid and intercept(await reply.read()):
                    return
                exchange.status = reply.status
                headers = _headers_for_client(reply)
                if reply.content_type == EVENT_STREAM and not is_invalid:
                    await self._relay_stream(exchange, reply, headers, close)
                    return
                exchange.response += await reply.read()
        except _CONNECTION_ERRORS as error:
            self._close_as_failed(exchange, error, close)
            headers = [(b"content-type", b"application/json")]
        else:
            close(exchange, _ending_of(reply))
        if self.key and exchange.ended == "error":  # A provider may quote the key that it refuses.
            exchange.response = exchange.response.replace(self.key.encode(), b"[key]")
        await exchange.send_whole(headers)

    def _request(self, exchange: Exchange, body: bytes) -> aiohttp.client._RequestContextManager:
        url = URL(self.base_url).joinpath(exchange.path.removeprefix("/v1/"))
        if exchange.query:
            url = URL(f"{url}?{exchange.query}", encoded=True)
        headers = [(name, value) for name, value in exchange.headers if self._passes_on(name)]
        if self.key:
            headers.append(("authorization", f"Bearer {self.key}"))
        return self._http.request(
            exchange.method,
            url,
            data=body or None,
            headers=headers,
            allow_redirects=False,
            proxy=self._proxy,
        )

    def _passes_on(self, header_name: str) -> bool:
        if header_name in KEY_HEADERS:
            return self.key is None
        return header_name not in _CONNECTION_HEADERS and not header_name.startswith("x-reactune-")

    def _close_as_failed(self, exchange: Exchange, error: Exception, close: Close) -> None:
        """Put our own error in place of a reply that did not arrive whole."""
        was_billed = exchange.status == 200  # The teacher had begun a good reply.
        exchange.status = 504 if isinstance(error, TimeoutError) else 502
        message = f"No whole reply came from {self.base_url} ({type(error).__name__})."
        exchange.response += RefusalError(exchange.status, "upstream_failed", message).body
        if was_billed:
            close(exchange, "upstream_broke")
        else:
            close(exchange, "error")

    async def _relay_stream(
        self, exchange: Exchange, reply: aiohttp.ClientResponse, headers: RawHeaders, close: Close
    ) -> None:
        """Relay a stream. Its closing events are sent only after the record is written."""
        await exchange.send_headers(headers)
        unsent = await _forward_events(exchange, reply)
        if unsent is None:
            close(exchange, "upstream_broke")
            await exchange.send_chunk(self._error_event(exchange.path), last=True)
        else:
            close(exchange, _ending_of(reply))
            await exchange.send_chunk(unsent, last=True)

    def _error_event(self, path: str) -> bytes:
        error = RefusalError(502, "upstream_failed", f"{self.base_url} broke off its stream.")
        name = None
        if path in PROTOCOLS:
            name = PROTOCOLS[path].error_event_name
        return encode_events([StreamEvent(error.body.decode(), name)])


async def _forward_events(exchange: Exchange, reply: aiohttp.ClientResponse) -> bytes | None:
    """Send each whole event as it arrives, but hold back those that close the stream.

    Returns the bytes that were held back, or None if the stream broke off.
    """
    received = exchange.response
    sent_end = scanned_end = 0
    has_finish_reason = False
    # With several choices, the others go on after the first has finished.
    has_one_choice = exchange.body.get("n") in (None, 1)
    try:
        async for chunk in reply.content.iter_any():
            search_start = max(scanned_end, len(received) - _SEPARATOR_OVERLAP)
            received += chunk
            events_end = _end_of_whole_events(received, search_start)
            if not events_end:
                continue
            new_events = bytes(received[scanned_end:events_end])
            scanned_end = events_end
            if _LAST_EVENT.search(new_events):
                return bytes(received[sent_end:])
            if not has_finish_reason and _FINISH_REASON.search(new_events):
                has_finish_reason = True
            if not (has_finish_reason and has_one_choice):
                await exchange.send_chunk(bytes(received[sent_end:events_end]))
                sent_end = events_end
    except _CONNECTION_ERRORS:
        return None
    needs_closing_event = reply.ok and exchange.path in PROTOCOLS
    # The last event may lack its separator, and so not have been scanned yet.
    if has_finish_reason or _LAST_EVENT.search(received, scanned_end) or not needs_closing_event:
        return bytes(received[sent_end:])
    return None


def _end_of_whole_events(stream: bytearray, start: int) -> int:
    """Return where the last whole event ends, or 0 if none ends after `start`."""
    end = 0
    for separator in _EVENT_SEPARATORS:
        position = stream.rfind(separator, start)
        if position >= 0:
            end = max(end, position + len(separator))
    return end


def _headers_for_client(reply: aiohttp.ClientResponse) -> RawHeaders:
    return [
        (name.lower(), value)
        for name, value in reply.raw_headers
        if name.lower().decode("latin-1") not in _CONNECTION_HEADERS
    ]


def _ending_of(reply: aiohttp.ClientResponse) -> Ending:
    return "complete" if reply.ok else "error"


def _proxy_for(url: str) -> str | None:
    """Return the proxy that the environment sets for `url`. This machine is reached directly."""
    parts = urlsplit(url)
    if is_loopback_url(url) or proxy_bypass(parts.netloc):
        return None
    return getproxies().get(parts.scheme)
