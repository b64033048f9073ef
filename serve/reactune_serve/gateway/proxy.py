"""The model routes: checks a request, hands it to the gateway, and notices a client that leaves."""

import asyncio
import re

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from reactune_serve.base.json_values import MAX_NESTING, Json, loads, too_deep
from reactune_serve.gateway.access import Access, secret_keys
from reactune_serve.gateway.core import Gateway
from reactune_serve.gateway.exchange import SESSION_HEADER, Exchange
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.protocols.requests import PATHS

# With the operator's key in use, clients do not get the whole account: files, batches, tuning.
_SHARED = re.compile(
    r"POST /v1/(chat/completions|completions|responses|embeddings)|GET /v1/models.*"
)
_BODY_TIMEOUT_S = 120


class Proxy:
    def __init__(self, gateway: Gateway, access: Access) -> None:
        self._gateway, self._access, self._open = gateway, access, 0
        gateway.metrics.in_flight.set_function(lambda: self._open)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        self._access.admit(request.headers)
        if self._open >= self._gateway.settings.max_concurrency:
            raise RefusalError(503, "too_many_requests", "Over gateway.max_concurrency. Try again.")
        self._open += 1
        try:
            exchange = await self._read(request, send)
            work = asyncio.create_task(self._gateway.handle(exchange))
            leaving = asyncio.ensure_future(receive())  # After the body, only a disconnect comes.
            try:
                await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
            finally:
                leaving.cancel()
                if not work.done():
                    work.cancel()
                    await asyncio.wait([work])
            if not work.cancelled():
                work.result()
        except ClientDisconnect:
            pass
        finally:
            self._open -= 1

    async def _read(self, request: Request, send: Send) -> Exchange:
        teachers_key, scope_path = self._gateway.teacher.key, request.scope["path"]
        path = "/v1/" + str(request.path_params.get("path", scope_path)).strip("/")
        allowed = teachers_key is None or _SHARED.fullmatch(f"{request.method} {path}")
        if ".." in path.split("/") or not allowed:
            raise RefusalError(404, "unknown_route", "The gateway does not pass this route on.")
        raw = await read_body(request, int(self._gateway.settings.max_body_mb * 2**20))
        return Exchange(
            method=request.method,
            path=path,
            query=request.scope["query_string"].decode("latin-1"),
            headers=request.headers.items(),
            raw=raw,
            body=json_object(raw) if path in PATHS and request.method == "POST" else {},
            session=request.path_params.get("session") or session_of(request.headers),
            keys=[*secret_keys(request.headers), *self._access.keys, teachers_key or ""],
            send=send,
        )


def session_of(headers: Headers) -> str | None:
    sent = headers.get(SESSION_HEADER, "").encode("latin-1")
    return sent.decode(errors="replace") or None


async def read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise RefusalError(413, "body_too_large", f"The limit is {limit:,} bytes.")
    except TimeoutError:
        raise RefusalError(408, "body_too_slow", "The request's body did not arrive.") from None
    return bytes(body)


def json_object(raw: bytes) -> Json:
    try:
        body = loads(raw.removeprefix(b"\xef\xbb\xbf"))
    except (ValueError, RecursionError) as error:
        problem = "UTF-8" if isinstance(error, UnicodeError) else f"valid JSON ({error})"
        raise RefusalError(400, "invalid_json", f"The body is not {problem}.") from None
    if not isinstance(body, dict):
        raise RefusalError(400, "invalid_json", "The body must be a JSON object.")
    if raw.count(b"{") + raw.count(b"[") > MAX_NESTING and too_deep(body):
        raise RefusalError(400, "invalid_json", f"The body is nested more than {MAX_NESTING} deep.")
    return body
