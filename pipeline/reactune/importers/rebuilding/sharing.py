"""Makes the equal parts of successive requests one object.

A request repeats nearly all of the one before it. Once shared, those parts need no second check,
take no more memory, and are known to be equal without being compared.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import orjson

from reactune.dialects.messages import BadRecordError
from reactune.store.entries import TOO_DEEP
from reactune_serve.base.json_values import MAX_NESTING, Json, dumps, too_deep
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.plain_chat import plain_message, plain_tool
from reactune_serve.protocols.requests import as_chat
from reactune_serve.protocols.table import PROTOCOLS

Result = TypeVar("Result")

_MAX_BYTES = 2**22
_BYTES_PER_ENTRY = 200
_HISTORY_KEYS = ("messages", "input")


class OncePerObject(Generic[Result]):
    """Calls a function once for each object, until `clear`. The object must not change."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        self._function = function
        self._results: dict[int, tuple[Any, Result]] = {}
        """Each object is kept too, so that no other gets its id."""

    def __call__(self, value: Any) -> Result:
        known = self._results.get(id(value))
        if known is None:
            known = self._results[id(value)] = (value, self._function(value))
        return known[1]

    def map(self, values: list[Any]) -> list[Result]:
        """Return the result for each of many objects, most of which are known."""
        found = map(self._results.get, map(id, values))
        return [
            known[1] if known else self(value) for known, value in zip(found, values, strict=True)
        ]

    def clear(self) -> None:
        """Let go of the objects and the results."""
        self._results.clear()


class SharedParts:
    """Keeps the messages and tools of the latest requests, and what was worked out from them."""

    def __init__(self) -> None:
        self._parts: dict[bytes | None, Any] = {}
        self._size = 0
        self._caches: list[OncePerObject[Any]] = []
        self._plain_message = self.cached(plain_message)
        self._plain_tools = self.cached(lambda tools: list(map(plain_tool, tools)))

    def cached(self, function: Callable[[Any], Result]) -> OncePerObject[Result]:
        """Return a function that remembers its results for as long as the parts are kept."""
        cache = OncePerObject(function)
        self._caches.append(cache)
        return cache

    def share(self, request: Json) -> Json:
        """Return the request made of known parts, or raise if `check_storable` would."""
        if self._size > _MAX_BYTES:  # What is still in use comes back with its next request.
            self._parts, self._size = {}, 0
            for cache in self._caches:
                cache.clear()
        shared = {}
        for key, value in request.items():
            if key in _HISTORY_KEYS and isinstance(value, list):
                shared[key] = self._share_each(value)
            else:
                shared[key] = self._share_part(value)
        "".join(request).encode()
        return shared

    def check(self, value: Any) -> None:
        """Do what `check_storable` does, but quickly for an ordinary value."""
        self._share_part(value)

    def as_chat(self, api_path: str, request: Json, size: int) -> Json:
        """Do what `as_chat` does to a shared request of `size` characters, but reuse the work."""
        tools = request.get("tools")
        if api_path == CHAT and isinstance(tools, list) and tools:
            with suppress(LookupError, TypeError, ValueError, AttributeError):
                messages = self._plain_message.map(PROTOCOLS[CHAT].read_messages(request))
                if messages:
                    return {"messages": messages, "tools": self._plain_tools(tools)}
        self._size += size  # Its messages are new objects, which the caches will hold.
        return as_chat(api_path, request)

    def _share_each(self, parts: list[Any]) -> list[Any]:
        """Do what `_share_part` does to each part, but with no call for a part that is known."""
        try:
            found = list(map(self._parts.get, map(orjson.dumps, parts)))
        except TypeError:
            return list(map(self._share_part, parts))
        pairs = zip(found, parts, strict=True)
        return [known if known == part else self._share_part(part) for known, part in pairs]

    def _share_part(self, part: Any) -> Any:
        try:
            text = orjson.dumps(part)
        except TypeError:
            text = None
        known = self._parts.get(text)
        if known == part:  # orjson writes NaN as null, so parts with one text may still differ.
            return known
        if text is None or text.count(b"{") + text.count(b"[") > MAX_NESTING // 2:
            check_storable([[part]])
        if text:
            self._parts[text] = part
        self._size += len(text or dumps(part)) + _BYTES_PER_ENTRY
        return part


def check_storable(value: Any) -> None:
    """Raise if a value is nested too deep, or if a text in it holds half of a surrogate pair."""
    if too_deep([value]):
        raise BadRecordError(TOO_DEEP)
    json.dumps(value, ensure_ascii=False).encode()
