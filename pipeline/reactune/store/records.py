"""Reads the records of a JSON or JSONL file, each with its line."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reactune.store.text import open_text, read_text, undecodable
from reactune_serve.errors import InputError

_BETWEEN = re.compile(r"[\s,]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


@dataclass(frozen=True)
class Entry:
    line: int
    value: Any = None
    problem: str | None = None
    """Why the line holds no record."""


def read_entries(path: Path) -> Iterator[Entry]:
    """JSONL is streamed, and a broken line is one entry. A JSON document is read whole."""
    with open_text(path) as file:
        lines = ((n, line.strip().lstrip("\ufeff")) for n, line in enumerate(file, start=1))
        first = True
        for number, line in lines:
            if not line or line == "\x1a":
                continue
            if first and (line.startswith("[") or line == "{"):
                yield from _read_document(path)
                return
            first = False
            yield _read_line(number, line)


def read_records(path: Path) -> Iterator[tuple[int, Any]]:
    """Like `read_entries`, but a broken line is an error."""
    for entry in read_entries(path):
        if entry.problem:
            raise InputError(f"{path}:{entry.line}: {entry.problem}. Fix or remove that line.")
        yield entry.line, entry.value


def first_problem(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    where = ".".join(map(str, first["loc"]))
    return f"{where}: {first['msg']}" if where else first["msg"]


def _read_line(number: int, line: str) -> Entry:
    if undecodable(line) is not None:
        return Entry(number, problem="this is not UTF-8 text")
    try:
        return _checked(number, json.loads(line, strict=False), line)
    except json.JSONDecodeError as error:
        return Entry(number, problem=f"this is not valid JSON ({error.msg}, column {error.colno})")
    except (RecursionError, ValueError):
        return Entry(number, problem="this JSON is nested too deeply or holds too long a number")


def _read_document(path: Path) -> Iterator[Entry]:
    text = read_text(path)
    decoder = json.JSONDecoder(strict=False)
    at = counted = 0
    line, in_array = 1, False
    while (gap := _BETWEEN.match(text, at)) and (at := gap.end()) < len(text):
        line += text.count("\n", counted, at)
        counted = at
        if text[at] == ("]" if in_array else "["):
            in_array, at = not in_array, at + 1
            continue
        try:
            value, end = decoder.raw_decode(text, at)
        except (RecursionError, ValueError) as error:
            raise InputError(
                f"{path}:{getattr(error, 'lineno', line)}: this is not valid JSON "
                f"({getattr(error, 'msg', 'too deep or too long')}). Fix the file there."
            ) from None
        yield _checked(line, value, text[at:end])
        at = end
    if in_array:
        raise InputError(f"{path}:{line}: the list has no closing ]. Was the file cut short?")


def _checked(line: int, value: Any, source: str) -> Entry:
    if _SURROGATE.search(source) and undecodable(json.dumps(value, ensure_ascii=False)) is not None:
        return Entry(line, problem="a string holds half of a surrogate pair")
    return Entry(line, value)
