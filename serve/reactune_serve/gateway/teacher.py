"""Passes a request to the teacher and its reply back, byte for byte and as it arrives."""

import re
from collections.abc import Callable
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from reactune_serve.base.urls import is_loopback_url
from reactune_serve.gateway.exchange import Exchange, Headers
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.protocols.requests import PATHS, RESPONSES

Close = Callable[[Exchange, str], None]
"""Records an exchange, given how it ended. It is called before the last chunk is sent."""

KEY_HEADERS = ("authorization", "api-key", "x-api-key")
_NOT_PASSED = {
    *("host", "connection", "keep-alive", "te", "trailer", "upgrade", "expect", "date", "server"),
    *("transfer-encoding", "content-length", "accept-encoding", "content-encoding"),
    *("proxy-authorization", "proxy-authenticate"),
}
# Inside a JSON string a quotation mark is escaped, so a reply's own text cannot match these.
_FINISHED = re.compile(rb'"finish_reason":\s*"\w')
_LAST = re.compile(
    rb'^data: ?\[DONE\]|"type":\s*"response\.(?:completed|incomplete|failed)"', re.MULTILINE
)
_BROKEN = (aiohttp.ClientError, TimeoutError)


class Teacher:
    def __init__(self, http: aiohttp.ClientSession, base_url: str, key: str | None) -> None:
        """`key`, even an empty one, replaces the client's. With None the client's is passed on."""
        base_url = base_url.rstrip("/").removesuffix("/chat/completions")
        parts = urlsplit(base_url)
        self.base_url = base_url if parts.path else f"{base_url}/v1"
        self._http, self.key = http, key
        direct = is_loopback_url(base_url) or proxy_bypass(parts.netloc)
        self._proxy = None if direct else getproxies().get(parts.scheme)

    async def relay(self, exchange: Exchange, body: bytes, close: Close) -> None:
        try:
            async with self._request(exchange, body) as reply:
                exchange.status = reply.status
                headers = [
                    (name.lower(), value)
                    for name, value in reply.raw_headers
                    if name.lower().decode("latin-1") not in _NOT_PASSED
                ]
                if reply.content_type == "text/event-stream":
                    await self._stream(exchange, reply, headers, close)
                    return
                exchange.response += await reply.read()
        except _BROKEN as error:
            status = 504 if isinstance(error, TimeoutError) else 502
            text = f"No whole reply came from {self.base_url} ({type(error).__name__})."
            billed = exchange.status == 200
            exchange.status = status
            exchange.response += RefusalError(status, "upstream_failed", text).body
            headers = [(b"content-type", b"application/json")]
            close(exchange, "upstream_broke" if billed else "error")
        else:
            close(exchange, "complete" if reply.ok else "error")
        if self.key and exchange.ended == "error":  # A provider may quote the key that it refuses.
            exchange.response = exchange.response.replace(self.key.encode(), b"[key]")
        await exchange.answer(headers)

    def _request(self, exchange: Exchange, body: bytes) -> aiohttp.client._RequestContextManager:
        headers = [
            (name, value)
            for name, value in exchange.headers
            if name not in _NOT_PASSED
            and not name.startswith("x-reactune-")
            and (self.key is None or name not in KEY_HEADERS)
        ]
        headers += [("authorization", f"Bearer {self.key}")] if self.key else []
        url = URL(self.base_url).joinpath(exchange.path.removeprefix("/v1/"))
        return self._http.request(
            exchange.method,
            URL(f"{url}?{exchange.query}", encoded=True) if exchange.query else url,
            data=body or None,
            headers=headers,
            allow_redirects=False,
            proxy=self._proxy,
        )

    async def _stream(
        self, exchange: Exchange, reply: aiohttp.ClientResponse, headers: Headers, close: Close
    ) -> None:
        """Send whole events at once, but hold the closing ones until the record is written."""
        await exchange.start(headers)
        received, sent, scanned, finished = exchange.response, 0, 0, False
        one_choice = exchange.body.get("n") in (None, 1)
        try:
            async for chunk in reply.content.iter_any():
                received += chunk
                end = _end_of_events(received, max(scanned, len(received) - len(chunk) - 3))
                if not end:
                    continue
                events, scanned = bytes(received[scanned:end]), end
                if _LAST.search(events):
                    finished = True
                    break
                finished = finished or bool(_FINISHED.search(events))
                if not (finished and one_choice):
                    await exchange.write(bytes(received[sent:end]))
                    sent = end
        except _BROKEN:
            finished = False
        else:
            ended = _LAST.search(received, scanned) or exchange.path not in PATHS or not reply.ok
            finished = finished or bool(ended)
        if finished:
            close(exchange, "complete" if reply.ok else "error")
            await exchange.write(bytes(received[sent:]), last=True)
            return
        close(exchange, "upstream_broke")
        error = RefusalError(502, "upstream_failed", f"{self.base_url} broke off its stream.").body
        label = b"event: error\n" if exchange.path == RESPONSES else b""
        await exchange.write(label + b"data: " + error + b"\n\n", last=True)


def _end_of_events(stream: bytearray, start: int) -> int:
    """Where the last whole event ends, or 0 if none ends after `start`."""
    ends = ((stream.rfind(mark, start), len(mark)) for mark in (b"\n\n", b"\r\n\r\n"))
    return max((at + size for at, size in ends if at >= 0), default=0)
