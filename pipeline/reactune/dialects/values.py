"""Reads exactly one JSON value out of a model's text.

Valid JSON is read as usual. Outside of strings, the reader also accepts Python literals, curly
quotes, full-width punctuation, unquoted keys and trailing commas. It closes nothing that the model
left open. That is why no repair library is used: those would complete a value that was cut off.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NoReturn

MAX_DEPTH = 64

_MAX_QUOTED_WORD = 40
_FENCE_LOOKAHEAD = 8
_BRACKETS = {"[": "]", "(": ")"}
# An object of strings without escapes is the usual input, and `json` reads it faster.
_PAIR = r'"[^"\\\x00-\x1f]*+": ?"[^"\\\x00-\x1f]*+"'
_FLAT_OBJECT = re.compile(rf"\{{(?:{_PAIR}(?:, ?{_PAIR})*+)?\}}")
_SPACE = re.compile(r"\s*")
_WORD = re.compile(r"[\w.+-]+")
_NUMBER = re.compile(r"-?\d{1,300}(?P<fraction>\.\d+)?(?P<exponent>[eE][+-]?\d{1,3})?", re.ASCII)
_ESCAPE = re.compile(r"\\(?:u(?P<hex>[0-9a-fA-F]{4})|(?P<char>.))", re.DOTALL)
_AFTER_STRING = re.compile(r"\s*+(?:[:：}\]]|[,，]\s*[\"'“‘”{\[\]}\dtfnTFN-]|[,，]?\s*\Z)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"} | {c: c for c in "\"'\\/"}
_LITERALS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_QUOTES = {'"': '"', "'": "'", "“": "”", "”": "”", "‘": "’"}


class ValueSyntaxError(ValueError):
    """The text is not a JSON value. `unterminated` says that it ended before the value did."""

    def __init__(self, message: str, position: int, unterminated: bool) -> None:
        super().__init__(message)
        self.position = position
        self.unterminated = unterminated


def read_value(text: str, start: int = 0) -> tuple[Any, int]:
    """Return the value that starts at `start` and the index just past it."""
    if flat := _FLAT_OBJECT.match(text, start):
        return json.loads(flat[0]), flat.end()
    reader = _Reader(text, start)
    return reader.value(0), reader.position


class _Reader:
    """A recursive-descent parser. Each method reads one construct and moves past it."""

    def __init__(self, text: str, position: int) -> None:
        self.text = text
        self.position = position

    def value(self, depth: int) -> Any:
        first = self._peek()
        if depth > MAX_DEPTH:
            self._fail(f"values are nested more than {MAX_DEPTH} deep")
        if first in _QUOTES:
            return self._string()
        if first == "{":
            return dict(self._pair(depth) for _ in self._items("}"))
        if first in _BRACKETS:
            return [self.value(depth + 1) for _ in self._items(_BRACKETS[first])]
        word = self._word()
        if word in _LITERALS:
            return _LITERALS[word]
        if number := _NUMBER.fullmatch(word):
            if not (number["fraction"] or number["exponent"]):
                return int(word)
            if math.isfinite(float(word)):
                return float(word)
        self._fail(f"{word[:_MAX_QUOTED_WORD]!r} is not a JSON value")

    def _items(self, closer: str) -> Iterator[None]:
        """Yield once for each item of a list or object, which the caller must then read."""
        self.position += 1
        while self._peek() != closer:
            yield
            if self._peek() in ",，":
                self.position += 1
            elif self._peek() != closer:
                self._fail(f"expected a comma or {closer}")
        self.position += 1

    def _pair(self, depth: int) -> tuple[str, Any]:
        key = self._string() if self._peek() in _QUOTES else self._word()
        if self._peek() not in ":：":
            self._fail("expected a colon")
        self.position += 1
        return key, self.value(depth + 1)

    def _word(self) -> str:
        word = _WORD.match(self.text, self.position)
        if not word:
            self._fail(f"unexpected {self._peek()!r}")
        self.position = word.end()
        return word[0]

    def _string(self) -> str:
        opener = self.text[self.position]
        closer = _QUOTES[opener]
        start = self.position + 1
        open_quotes = 0
        position = start
        while position < len(self.text):
            char = self.text[position]
            if char == "\\":
                position += 1
            elif char == closer:
                # Curly quotes also occur inside Chinese text, so one closes the string only if
                # it pairs with no inner quote and structure follows it.
                if open_quotes:
                    open_quotes -= 1
                elif opener in "\"'" or _AFTER_STRING.match(self.text, position + 1):
                    self.position = position + 1
                    return _decode(self.text[start:position])
            elif char == opener:
                open_quotes += 1
            position += 1
        self.position = len(self.text)
        self._fail("a string is not closed")

    def _peek(self) -> str:
        """Skip white space, and return the next character without moving past it."""
        space = _SPACE.match(self.text, self.position)
        assert space  # The pattern also matches an empty string.
        self.position = space.end()
        if self.position == len(self.text):
            self._fail("the value is not closed")
        return self.text[self.position]

    def _fail(self, message: str) -> NoReturn:
        remaining = len(self.text) - self.position
        only_a_fence_remains = (
            remaining <= _FENCE_LOOKAHEAD and self.text[self.position :].strip() == "```"
        )
        raise ValueSyntaxError(message, self.position, remaining <= 0 or only_a_fence_remains)


def _decode(body: str) -> str:
    if "\\" not in body:
        return body
    # The round trip joins surrogate pairs, and replaces a lone half, which no file could hold.
    unescaped = _ESCAPE.sub(_unescape, body)
    return unescaped.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _unescape(escape: re.Match[str]) -> str:
    if escape["hex"]:
        return chr(int(escape["hex"], 16))
    return _ESCAPES.get(escape["char"], escape[0])
