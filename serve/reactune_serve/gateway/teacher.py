"""Passes a request to the teacher and its reply back, byte for byte and as it arrives."""

import re
from collections.abc import AsyncIterator, Callable
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from starlette.responses import Response
from yarl import URL

from reactune_serve.base.urls import is_loopback_url
from reactune_serve.gateway.credentials import KEY_HEADERS, hide_in_error
from reactune_serve.gateway.events import EVENT_STREAM, encode_events
from reactune_serve.gateway.exchange import Ending, Exchange, RawHeaders
from reactune_serve.gateway.paths import Target, teacher_base_url, teacher_url
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.stream_relay import forward_events
from reactune_serve.protocols.interface import StreamEvent
from reactune_serve.protocols.table import PROTOCOLS

Close = Callable[[Exchange, Ending], None]
"""Records an exchange, given how it ended. It is called before the last chunk is sent."""
Intercept = Callable[[bytes], bool]
"""Gets the teacher's refusal of an invalid request. True means that the caller will try again."""

# These describe one connection or one encoding of the body, so they are not passed on.
_CONNECTION_HEADERS = {
    *("host", "connection", "keep-alive", "te", "trailer", "upgrade", "expect", "date", "server"),
    *("transfer-encoding", "content-length", "accept-encoding", "content-encoding"),
    *("proxy-authorization", "proxy-authenticate"),
}
_INVALID_REQUEST_STATUSES = (400, 422)
_CONNECTION_ERRORS = (aiohttp.ClientError, TimeoutError)
# Azure takes a key as a bearer token only under /openai/v1. An Entra token is always one.
_AZURE_KEY_PATH = re.compile(r"^/openai/(?!v1/)|/openai/deployments/")
_ENTRA_TOKEN_START = "eyJ"


class _ReplyTooLargeError(aiohttp.ClientError):
    """The teacher's reply is over `gateway.max_reply_mb`."""


class Teacher:
    """The teacher's server.

    A `key`, even an empty one, replaces the client's. With None, the client's key is passed on.
    """

    def __init__(
        self, http: aiohttp.ClientSession, base_url: str, key: str | None, max_reply_mb: float
    ) -> None:
        self._max_reply_mb = max_reply_mb
        self.base_url = teacher_base_url(base_url)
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
                refusal = await self._read(exchange, reply) if is_invalid else b""
                if intercept and is_invalid and intercept(refusal):
                    return
                exchange.status = reply.status
                headers = _headers_for_client(reply)
                if reply.content_type == EVENT_STREAM and not is_invalid:
                    await self._relay_stream(exchange, reply, headers, close)
                    return
                exchange.response += refusal or await self._read(exchange, reply)
        except _CONNECTION_ERRORS as error:
            self._close_as_failed(exchange, error, close)
            headers = [(b"content-type", b"application/json")]
        else:
            close(exchange, _ending_of(reply))
        failed = exchange.ended == "error"
        exchange.response[:] = self._without_key(bytes(exchange.response), failed=failed)
        await exchange.send_whole(headers)

    async def fetch(self, exchange: Exchange) -> Response:
        """Return the teacher's whole reply, without sending it. A failure is a 502 or 504."""
        try:
            async with self._request(exchange, exchange.raw_body) as reply:
                content = self._without_key(await self._read(exchange, reply), failed=not reply.ok)
        except _CONNECTION_ERRORS as error:
            return self._no_reply(error).response(exchange.target)
        response = Response(content, reply.status)
        response.raw_headers += _headers_for_client(reply)
        return response

    def _request(self, exchange: Exchange, body: bytes) -> aiohttp.client._RequestContextManager:
        url = teacher_url(self.base_url, exchange.target)
        if exchange.query:
            url = URL(f"{url}?{exchange.query}", encoded=True)
        headers = [(name, value) for name, value in exchange.headers if self._passes_on(name)]
        if self.key:
            headers.append(_key_header(self.key, exchange.target, url))
        return self._http.request(
            exchange.method,
            url,
            data=body or None,
            headers=headers,
            allow_redirects=False,
            proxy=self._proxy,
        )

    async def _read(self, exchange: Exchange, reply: aiohttp.ClientResponse) -> bytes:
        return b"".join([chunk async for chunk in self._chunks(exchange, reply)])

    async def _chunks(
        self, exchange: Exchange, reply: aiohttp.ClientResponse
    ) -> AsyncIterator[bytes]:
        """Yield the unpacked body up to the limit. A plain download, as of a file, has none."""
        room = self._max_reply_mb * 2**20
        is_limited = exchange.is_model_call or "content-encoding" in reply.headers
        while chunk := await reply.content.readany():
            room -= len(chunk)
            if is_limited and room < 0:
                raise _ReplyTooLargeError
            yield chunk

    def _passes_on(self, header_name: str) -> bool:
        if header_name in KEY_HEADERS:
            return self.key is None
        return header_name not in _CONNECTION_HEADERS and not header_name.startswith("x-reactune-")

    def _close_as_failed(self, exchange: Exchange, error: Exception, close: Close) -> None:
        """Put our own error in place of a reply that did not arrive whole."""
        was_billed = exchange.status == 200  # The teacher had begun a good reply.
        refusal = self._no_reply(error)
        exchange.status = refusal.status
        exchange.response += refusal.body_for(exchange.target)
        if was_billed:
            close(exchange, "upstream_broke")
        else:
            close(exchange, "error")

    async def _relay_stream(
        self, exchange: Exchange, reply: aiohttp.ClientResponse, headers: RawHeaders, close: Close
    ) -> None:
        """Relay a stream. Its closing events are sent only after the record is written."""

        async def send(events: bytes) -> None:
            await exchange.send_chunk(self._without_key(events, failed=not reply.ok))

        await exchange.send_headers(headers)
        try:
            unsent, reached_end = await forward_events(
                exchange, self._chunks(exchange, reply), send
            )
            broke_off = not reached_end and reply.ok and exchange.path in PROTOCOLS
        except _CONNECTION_ERRORS:
            broke_off = True
        if broke_off:
            close(exchange, "upstream_broke")
            await exchange.send_chunk(self._error_event(exchange.target), last=True)
        else:
            close(exchange, _ending_of(reply))
            await exchange.send_chunk(self._without_key(unsent, failed=not reply.ok), last=True)

    def _without_key(self, reply: bytes, *, failed: bool) -> bytes:
        """Hide our key from the client. A provider may quote the key in an error."""
        if not self.key:
            return reply
        if failed:
            reply = reply.replace(self.key.encode(), b"[key]")
        return hide_in_error(reply, [self.key], failed=failed)

    def _no_reply(self, error: Exception) -> RefusalError:
        if isinstance(error, _ReplyTooLargeError):
            limit = f"{self._max_reply_mb:g} MB (gateway.max_reply_mb)"
            return RefusalError(502, "upstream_failed", f"The teacher's reply is over {limit}.")
        status = 504 if isinstance(error, TimeoutError) else 502
        message = f"No whole reply came from {self.base_url} ({type(error).__name__})."
        return RefusalError(status, "upstream_failed", message)

    def _error_event(self, target: Target) -> bytes:
        error = RefusalError(502, "upstream_failed", f"{self.base_url} broke off its stream.")
        name = None
        if target.path in PROTOCOLS:
            name = PROTOCOLS[target.path].error_event_name
        return encode_events([StreamEvent(error.body_for(target).decode(), name)])


def _key_header(key: str, target: Target, url: URL) -> tuple[str, str]:
    """Return the header in which the teacher's API takes its key."""
    if target.is_anthropic:
        return "x-api-key", key
    path = target.provider_path or url.path
    if _AZURE_KEY_PATH.search(path) and not key.startswith(_ENTRA_TOKEN_START):
        return "api-key", key
    return "authorization", f"Bearer {key}"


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
