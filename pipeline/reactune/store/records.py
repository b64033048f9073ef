"""Reads the records of a JSON or JSONL file, each with its line."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from reactune.store.documents import read_document
from reactune.store.entries import Entry, too_long
from reactune.store.text import explain_gzip_errors, open_text, read_start
from reactune_serve.base.errors import InputError

NO_LIMIT = sys.maxsize - 1

_SKIP_CHARACTERS = 1 << 20
_SPANS_LINES = re.compile(r"\[|\{(?:[^\n]*[\[{,])?[ \t]*\n")


def read_entries(path: Path, limit: int = NO_LIMIT, flatten: bool = True) -> Iterator[Entry]:
    """Yield the records of a file without decoding them.

    A record of more than `limit` characters is skipped, and its entry has a `problem`. With
    `flatten`, each item of a top-level list is a record.
    """
    spans_lines = _SPANS_LINES.match(read_start(path).lstrip("\ufeff \t\n"))
    with open_text(path) as file:
        if spans_lines:
            yield from explain_gzip_errors(read_document(file, limit, flatten), path)
        else:
            yield from explain_gzip_errors(_read_jsonl(file, limit), path)


def read_records(path: str | Path) -> Iterator[tuple[int, Any]]:
    """Yield each record's line and value. A broken record is an error."""
    return read_bounded_records(Path(path), NO_LIMIT)


def read_bounded_records(path: Path, limit: int) -> Iterator[tuple[int, Any]]:
    """Do what `read_records` does, but a record of more than `limit` characters is an error."""
    for entry in map(Entry.decoded, read_entries(path, limit)):
        if entry.problem:
            problem = entry.problem.removesuffix(" (logs.max_record_mb)")
            raise InputError(f"{path}:{entry.line}: {problem}. Fix or remove that line.")
        yield entry.line, entry.value


def bounded_lines(file: TextIO, limit: int) -> Iterator[tuple[int, str | None]]:
    """Yield each line's number and text. The text is None if it is longer than `limit`."""
    for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), start=1):
        if len(line) <= limit or line.endswith("\n"):
            yield number, line
            continue
        while line and not line.endswith("\n"):
            line = file.readline(_SKIP_CHARACTERS)
        yield number, None


def _read_jsonl(file: TextIO, limit: int) -> Iterator[Entry]:
    for number, line in bounded_lines(file, limit):
        if line is None:
            yield Entry(number, problem=too_long(limit))
        elif source := line.strip().lstrip("\ufeff\x1a"):
            yield Entry(number, raw_json=source)
