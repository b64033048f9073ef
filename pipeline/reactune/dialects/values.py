"""Reads exactly one JSON value out of a model's text.

Valid JSON reads as it does anywhere. Beyond that the reader accepts, in structural positions only,
Python literals, curly quotes, full-width punctuation, bare keys and trailing commas. It closes
nothing that the model left open, which is why no repair library is used: those finish a cut-off
value.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NoReturn

MAX_DEPTH = 64

_PAIR = r'"[^"\\\x00-\x1f]*+": ?"[^"\\\x00-\x1f]*+"'
_FLAT_OBJECT = re.compile(rf"\{{(?:{_PAIR}(?:, ?{_PAIR})*+)?\}}")
_SPACE = re.compile(r"\s*")
_WORD = re.compile(r"[\w.+-]+")
_NUMBER = re.compile(r"-?\d{1,300}(\.\d+)?([eE][+-]?\d{1,3})?", re.ASCII)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_AFTER_STRING = re.compile(r"\s*+(?:[:：}\]]|[,，]\s*[\"'“‘”{\[\]}\dtfnTFN-]|[,，]?\s*\Z)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"} | {c: c for c in "\"'\\/"}
_LITERALS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_CLOSERS = {'"': '"', "'": "'", "“": "”", "”": "”", "‘": "’"}


class ValueSyntaxError(ValueError):
    def __init__(self, message: str, position: int, unterminated: bool) -> None:
        super().__init__(message)
        self.position, self.unterminated = position, unterminated


def read_value(text: str, start: int = 0) -> tuple[Any, int]:
    """Return the value that starts at `start` and the index just past it."""
    if flat := _FLAT_OBJECT.match(text, start):
        return json.loads(flat[0]), flat.end()
    reader = _Reader(text, start)
    return reader.value(0), reader.at


class _Reader:
    def __init__(self, text: str, at: int) -> None:
        self.text, self.at = text, at

    def value(self, depth: int) -> Any:
        first = self._peek()
        if depth > MAX_DEPTH:
            self._fail(f"values are nested more than {MAX_DEPTH} deep")
        if first in _CLOSERS:
            return self._string()
        if first == "{":
            return dict(self._pair(depth) for _ in self._items("}"))
        if first in "[(":
            return [self.value(depth + 1) for _ in self._items("]" if first == "[" else ")")]
        word = self._word()
        if word in _LITERALS:
            return _LITERALS[word]
        if number := _NUMBER.fullmatch(word):
            if not (number[1] or number[2]):
                return int(word)
            if math.isfinite(float(word)):
                return float(word)
        self._fail(f"{word[:40]!r} is not a JSON value")

    def _items(self, closer: str) -> Iterator[None]:
        self.at += 1
        while self._peek() != closer:
            yield
            if self._peek() in ",，":
                self.at += 1
            elif self._peek() != closer:
                self._fail(f"expected a comma or {closer}")
        self.at += 1

    def _pair(self, depth: int) -> tuple[str, Any]:
        key = self._string() if self._peek() in _CLOSERS else self._word()
        if self._peek() not in ":：":
            self._fail("expected a colon")
        self.at += 1
        return key, self.value(depth + 1)

    def _word(self) -> str:
        word = _WORD.match(self.text, self.at)
        if not word:
            self._fail(f"unexpected {self._peek()!r}")
        self.at = word.end()
        return word[0]

    def _string(self) -> str:
        opener = self.text[self.at]
        closer, start, inner = _CLOSERS[opener], self.at + 1, 0
        at = start
        while at < len(self.text):
            char = self.text[at]
            if char == "\\":
                at += 1
            elif char == closer:
                # Curly quotes also stand inside Chinese text, so one closes the string only if
                # it pairs with no inner quote and structure follows it.
                if inner:
                    inner -= 1
                elif opener in "\"'" or _AFTER_STRING.match(self.text, at + 1):
                    self.at = at + 1
                    return _decode(self.text[start:at])
            elif char == opener:
                inner += 1
            at += 1
        self.at = len(self.text)
        self._fail("a string is not closed")

    def _peek(self) -> str:
        space = _SPACE.match(self.text, self.at)
        self.at = space.end() if space else self.at
        if self.at == len(self.text):
            self._fail("the value is not closed")
        return self.text[self.at]

    def _fail(self, message: str) -> NoReturn:
        rest = self.text[self.at : self.at + 8].strip()
        ended = self.at >= len(self.text) or (rest == "```" and self.at + 8 >= len(self.text))
        raise ValueSyntaxError(message, self.at, ended)


def _decode(body: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code[1:], 16)) if len(code) == 5 else _ESCAPES.get(code, match[0])

    if "\\" not in body:
        return body
    # The round trip joins surrogate pairs, and replaces a lone half, which no file could hold.
    return _ESCAPE.sub(unescape, body).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
