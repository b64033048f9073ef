"""One record of a file, and the limits on its size and nesting."""

import json
import re
from typing import Any, NamedTuple

from reactune.store.text import undecodable
from reactune_serve.base.json_values import MAX_NESTING, too_deep

TOO_DEEP = f"this record is nested more than {MAX_NESTING} deep"

_ASSUMED_SIZE = 1 << 13
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_DECODER = json.JSONDecoder(strict=False)


class Entry(NamedTuple):
    """One record of a file: its value, its undecoded JSON, or the reason why it is unreadable."""

    line: int
    value: Any = None
    problem: str | None = None
    """Why the line holds no record."""
    raw_json: str | None = None
    """JSON that is not decoded yet, so that a worker can do it."""
    item: int = 0
    """How many records come before this one on the same line."""

    def size(self) -> int:
        """Return the size in characters, for batching. A decoded record is assumed to be large."""
        return _ASSUMED_SIZE if self.raw_json is None else len(self.raw_json)

    def decoded(self) -> "Entry":
        """Return this entry with its JSON decoded into `value`, or with a `problem`."""
        if self.raw_json is None:
            return self
        if undecodable(self.raw_json) is not None:
            return Entry(self.line, problem="this is not UTF-8 text")
        try:
            value = _DECODER.decode(self.raw_json)
        except (RecursionError, ValueError) as error:
            return Entry(self.line, problem=syntax_problem(error))
        brackets = self.raw_json.count("{") + self.raw_json.count("[")
        if brackets > MAX_NESTING and too_deep(value):
            return Entry(self.line, problem=TOO_DEEP)
        has_surrogates = _SURROGATE.search(self.raw_json)
        if has_surrogates and undecodable(json.dumps(value, ensure_ascii=False)) is not None:
            return Entry(self.line, problem="a string holds half of a surrogate pair")
        return Entry(self.line, value)


def syntax_problem(error: Exception) -> str:
    """Return the message for an error that the JSON decoder raised."""
    if isinstance(error, json.JSONDecodeError):
        return f"this is not valid JSON ({error.msg}, column {error.colno})"
    if isinstance(error, RecursionError):
        return TOO_DEEP
    return "this JSON holds too long a number"


def too_long(limit: int) -> str:
    """Return the message for a record that has more than `limit` characters."""
    return f"this record is over the limit of {limit / 2**20:.4g} MB (logs.max_record_mb)"
