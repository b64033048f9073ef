"""Parses only the new messages of a request whose other text is that of an earlier request."""

import json
from contextlib import suppress
from typing import NamedTuple

from reactune.dialects.messages import RECORD_ERRORS
from reactune.importers.rebuilding.sharing import SharedParts
from reactune_serve.base.json_values import Json, loads
from reactune_serve.gateway.recent import RecentTable

_MAX_CHARACTERS = 2**23
_LEAST_SIZE = 2**12
_KEY_LENGTH = 128
_MAX_TRIES = 32


class _Parsed(NamedTuple):
    head: str
    """The text up to the end of its last message."""
    tail: str
    request: Json


class GrowingRequests:
    """Keeps the text of the latest requests, and what each was parsed to."""

    def __init__(self, parts: SharedParts) -> None:
        self._parts = parts
        self._parsed: RecentTable[_Parsed] = RecentTable(_MAX_CHARACTERS, _size_of)
        self._closer = "}]"
        """How the latest request closed its messages. The next one will probably do the same."""

    def add(self, text: str, request: Json) -> None:
        """Remember a shared request, if its text plainly shows where its messages end."""
        keys = list(request)
        if not (isinstance(request.get("messages"), list) and request["messages"]):
            return
        following = keys[keys.index("messages") + 1 :]
        # Inside a string, quotes are escaped. So a name that stands once is the request's own key.
        name = json.dumps(following[0] if following else "messages")
        if text.count(name) != 1:
            return
        for closer in (f"}}],{name}", f"}}], {name}") if following else ("}]}",):
            end = text.rfind(closer) + 1
            if end and (following or text.endswith(closer)):
                self._closer = closer
                self._keep(text, end, request)

    def parse(self, text: str) -> Json | None:
        """Return the shared request if it only adds messages to a known one, or else None."""
        start = end = text.rfind(self._closer) + 1
        for _ in range(_MAX_TRIES):
            start = text.rfind("},", 0, start) + 1
            if not start:
                break
            known = self._parsed.get(_key(text, start))
            if known and text.startswith(known.head) and text[end:] == known.tail:
                with suppress(*RECORD_ERRORS):
                    added = self._parts.share({"messages": loads(f"[{text[start + 1 : end]}]")})
                    messages = known.request["messages"] + added["messages"]
                    return self._keep(text, end, known.request | {"messages": messages})
        return None

    def _keep(self, text: str, end: int, request: Json) -> Json:
        self._parsed.put(_key(text, end), _Parsed(text[:end], text[end:], request))
        return request


def _key(text: str, end: int) -> tuple[int, str]:
    return end, text[max(end - _KEY_LENGTH, 0) : end]


def _size_of(parsed: _Parsed) -> int:
    return max(len(parsed.head) + len(parsed.tail), _LEAST_SIZE)
