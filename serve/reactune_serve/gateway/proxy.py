"""Serves the model routes: checks a request, passes it to the gateway, and notices a hang-up."""

import asyncio
import codecs
import re

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from reactune_serve.base.json_values import MAX_NESTING, Json, loads, too_deep
from reactune_serve.gateway.access import Access
from reactune_serve.gateway.core import Gateway
from reactune_serve.gateway.credentials import find_keys, request_fields
from reactune_serve.gateway.exchange import SESSION_HEADER, Exchange
from reactune_serve.gateway.paths import read_target
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.token_counts import count_tokens
from reactune_serve.protocols.anthropic import COUNT_TOKENS
from reactune_serve.protocols.table import PROTOCOLS

_MODEL_LISTING_PATH = re.compile(r"/v1/models.*")
_BODY_TIMEOUT_S = 120
_BYTES_PER_MB = 2**20


class Proxy:
    """The ASGI application for every route that may be passed on to a model."""

    def __init__(self, gateway: Gateway, access: Access) -> None:
        self._gateway = gateway
        self._access = access
        self._open_requests = 0
        gateway.metrics.in_flight.set_function(lambda: self._open_requests)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve one request, unless its key is wrong or too many requests are open."""
        request = Request(scope, receive)
        self._access.admit(request.headers)
        if self._open_requests >= self._gateway.settings.max_concurrency:
            raise RefusalError(503, "too_many_requests", "Over gateway.max_concurrency. Try again.")
        self._open_requests += 1
        try:
            exchange = await self._read_exchange(request, send)
            if (exchange.method, exchange.path) == ("POST", COUNT_TOKENS):
                body = parse_json_object(exchange.raw_body)
                response = await count_tokens(self._gateway.teacher, exchange, body)
                await response(scope, receive, send)
            else:
                await self._handle_until_disconnect(exchange, receive)
        except ClientDisconnect:
            pass
        finally:
            self._open_requests -= 1

    async def _handle_until_disconnect(self, exchange: Exchange, receive: Receive) -> None:
        """Let the gateway answer, but cancel its work if the client hangs up first."""
        handling = asyncio.create_task(self._gateway.handle(exchange))
        # The body has been read, so the only message that can still come is a disconnect.
        disconnect = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([handling, disconnect], return_when=asyncio.FIRST_COMPLETED)
        finally:
            disconnect.cancel()
            if not handling.done():
                handling.cancel()
                await asyncio.wait([handling])
        if not handling.cancelled():
            handling.result()  # This raises any refusal.

    async def _read_exchange(self, request: Request, send: Send) -> Exchange:
        target = read_target(request.scope["path"], request.headers)
        if target is None or not self._may_pass_on(request.method, target.path):
            raise RefusalError(404, "unknown_route", "The gateway does not pass this route on.")
        raw_body = await read_body(request, int(self._gateway.settings.max_body_mb * _BYTES_PER_MB))
        teacher_key = self._gateway.teacher.key or ""
        headers, query = request.headers.items(), request.scope["query_string"].decode("latin-1")
        clients_keys = find_keys(request_fields(headers, query))
        exchange = Exchange(
            method=request.method,
            target=target,
            query=query,
            headers=headers,
            raw_body=raw_body,
            body={},
            session=request.path_params.get("session") or session_of(request.headers),
            secret_keys=[*clients_keys, *self._access.keys, teacher_key],
            send=send,
        )
        if exchange.is_model_call:
            exchange.body = parse_json_object(raw_body)
            if target.deployment and not exchange.body.get("model"):
                exchange.body["model"] = target.deployment
        return exchange

    def _may_pass_on(self, method: str, path: str) -> bool:
        if self._gateway.teacher.key is None:  # The client's own key goes to the teacher.
            return True
        # With the operator's key, clients must not get the whole account: files, batches, tuning.
        if method == "POST":
            return path in PROTOCOLS or path in ("/v1/embeddings", COUNT_TOKENS)
        return method == "GET" and bool(_MODEL_LISTING_PATH.fullmatch(path))


def session_of(headers: Headers) -> str | None:
    """Return the session that a request's header names, if it names one."""
    # Starlette decodes headers as Latin-1, but clients send UTF-8.
    raw_value = headers.get(SESSION_HEADER, "").encode("latin-1")
    return raw_value.decode(errors="replace") or None


async def read_body(request: Request, limit: int) -> bytes:
    """Read a request's body. Refuses one that is over `limit` bytes or arrives too slowly."""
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


def parse_json_object(raw_body: bytes) -> Json:
    """Parse a request's body. Refuses anything but a JSON object of a reasonable depth."""
    try:
        body = loads(raw_body.removeprefix(codecs.BOM_UTF8))
    except UnicodeError:
        raise RefusalError(400, "invalid_json", "The body is not UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise RefusalError(400, "invalid_json", f"The body is not valid JSON ({error}).") from None
    if not isinstance(body, dict):
        raise RefusalError(400, "invalid_json", "The body must be a JSON object.")
    # Counting brackets is quick, and shows for most bodies that they cannot be too deep.
    if raw_body.count(b"{") + raw_body.count(b"[") > MAX_NESTING and too_deep(body):
        raise RefusalError(400, "invalid_json", f"The body is nested more than {MAX_NESTING} deep.")
    return body
