"""Decides which requests the cache may answer, and what must be equal for a request to match."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from starlette.datastructures import Headers

from reactune_serve.base.ids import new_id
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import SHORTEST_KEY
from reactune_serve.gateway.access import presented_keys
from reactune_serve.gateway.contracts import Cache
from reactune_serve.gateway.exchange import Exchange
from reactune_serve.protocols.plain_chat import NotChatError
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.requests import as_chat, teacher_only_field

_CHAT_FIELDS = ("messages", "prompt", "input", "instructions", "tools")
_DELIVERY_FIELDS = ("stream", "stream_options")
_FIELDS_OUTSIDE_SCOPE = _CHAT_FIELDS + _DELIVERY_FIELDS
_CALL_ID_LENGTH = 24


class _CacheKey(NamedTuple):
    scope: object
    """Everything but the conversation that must be equal: the caller, the model, the options."""
    chat: Json


@dataclass(frozen=True)
class CacheLookup:
    """Reads and writes the cache for the requests to one teacher."""

    cache: Cache
    upstream: str
    """The teacher's base URL."""

    async def get(self, exchange: Exchange) -> Json | None:
        """Return the cached message for a request, if there is one. Its calls get new ids."""
        key = self._key(exchange)
        if key is None or "no-cache" in dict(exchange.headers).get("cache-control", ""):
            return None
        hit = await asyncio.to_thread(self.cache.get, key.scope, key.chat)
        if hit is None:
            return None
        message, _ = hit
        for call in message.get("tool_calls", ()):
            call["id"] = new_id("call_", _CALL_ID_LENGTH)
        return message

    async def put(self, exchange: Exchange, reply: Reply) -> None:
        """Store the teacher's reply, unless it is empty or cut off, or a key would be stored."""
        key = self._key(exchange)
        is_finished = reply.finish_reason in ("stop", "tool_calls")
        has_content = reply.message.get("content") or reply.message.get("tool_calls")
        if key is None or not is_finished or not has_content:
            return
        text = str([key.chat, reply.message])
        if any(secret in text for secret in exchange.secret_keys if len(secret) >= SHORTEST_KEY):
            return
        fields = {name: value for name, value in reply.message.items() if value is not None}
        await asyncio.to_thread(self.cache.put, key.scope, key.chat, {"content": None} | fields)

    def _key(self, exchange: Exchange) -> _CacheKey | None:
        """Return what a request is looked up by, or None if the cache must not answer it."""
        path, body = exchange.path, exchange.body
        try:
            # A client that asks for a temperature above 0 wants a new sample.
            if body.get("temperature") or teacher_only_field(path, body):
                return None
            return _CacheKey(self._scope(exchange), as_chat(path, body))
        except (NotChatError, AttributeError, LookupError, TypeError):
            return None

    def _scope(self, exchange: Exchange) -> object:
        body = exchange.body
        options = {name: value for name, value in body.items() if name not in _FIELDS_OUTSIDE_SCOPE}
        raw_headers = [
            (name.encode("latin-1"), value.encode("latin-1")) for name, value in exchange.headers
        ]
        caller = [presented_keys(Headers(raw=raw_headers)), exchange.query]
        if exchange.target.provider_path:  # On Azure the path chooses the model, not the body.
            caller.append(exchange.target.provider_path)
        # Plain chat leaves out the names on messages and some fields of tools, so add them here.
        names = [message.get("name") for message in body.get("messages", ())]
        return [self.upstream, exchange.path, caller, options, names, body.get("tools")]
