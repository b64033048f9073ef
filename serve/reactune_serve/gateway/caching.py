"""Which requests the cache may answer, and what must be the same for it to do so."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers

from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import SHORTEST_KEY
from reactune_serve.gateway.access import presented_keys
from reactune_serve.gateway.contracts import Cache
from reactune_serve.gateway.exchange import Exchange
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.requests import NotChatError, as_chat, beyond_a_student

_CHAT = ("messages", "prompt", "input", "instructions", "tools")
_DELIVERY = ("stream", "stream_options")


@dataclass(frozen=True)
class CacheLookup:
    cache: Cache
    upstream: str

    async def get(self, exchange: Exchange) -> Json | None:
        asked = self._read(exchange)
        refuses = "no-cache" in dict(exchange.headers).get("cache-control", "")
        if not asked or refuses or not (found := await asyncio.to_thread(self.cache.get, *asked)):
            return None
        for call in found[0].get("tool_calls", ()):
            call["id"] = f"call_{uuid.uuid4().hex[:24]}"
        return found[0]

    async def put(self, exchange: Exchange, reply: Reply) -> None:
        asked, whole = self._read(exchange), reply.finish_reason in ("stop", "tool_calls")
        if not (
            asked and whole and (reply.message.get("content") or reply.message.get("tool_calls"))
        ):
            return
        text = str([asked[1], reply.message])
        if not any(key in text for key in exchange.keys if len(key) >= SHORTEST_KEY):
            message = {"content": None} | {k: v for k, v in reply.message.items() if v is not None}
            await asyncio.to_thread(self.cache.put, *asked, message)

    def _read(self, exchange: Exchange) -> tuple[object, Json] | None:
        """A client that asks for a temperature above 0 wants another sample."""
        body = exchange.body
        with suppress(NotChatError, AttributeError, TypeError):
            if not body.get("temperature") and not beyond_a_student(exchange.path, body):
                fields = {k: v for k, v in body.items() if k not in (*_CHAT, *_DELIVERY)}
                raw = [(k.encode("latin-1"), v.encode("latin-1")) for k, v in exchange.headers]
                caller = [presented_keys(Headers(raw=raw)), exchange.query]
                # Plain chat leaves these out.
                names = [message.get("name") for message in body.get("messages", ())]
                scope = [self.upstream, exchange.path, caller, fields, names, body.get("tools")]
                return scope, as_chat(exchange.path, body)
        return None
