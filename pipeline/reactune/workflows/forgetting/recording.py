"""Writes a day of a recording anew without some records, while a gateway may still append to it."""

import fcntl
import gzip
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import orjson

from reactune.workflows.forgetting.conversations import Person
from reactune_serve.base.atomic import PRIVATE, atomic_path
from reactune_serve.gateway.compacting import Compactor
from reactune_serve.gateway.expanding import COMPACT_VERSION, StoredTexts
from reactune_serve.gateway.recording import FORGOTTEN, compact_record

_TOMBSTONE = orjson.dumps({"version": 1, "kind": FORGOTTEN, "at": 0}) + b"\n"
"""It keeps the other records on their lines, from which the ids of their runs are made."""


def has_damaged_line(path: Path, person: Person) -> bool:
    """Return whether a line that cannot be read names the person, as half of a record may."""
    with _open(path) as file:
        rewriter = _Rewriter(path, (), person)
        return any(line is _TOMBSTONE for line in rewriter.lines(file, check_only=True))


def rewrite_day(path: Path, line_numbers: Collection[int], person: Person) -> None:
    """Replace the file in one step. Text that only the removed records had is gone with them."""
    rewriter = _Rewriter(path, line_numbers, person)
    with _open(path) as old, path.open("rb") as lock, atomic_path(path, PRIVATE) as partial:
        with ExitStack() as stack:
            plain = stack.enter_context(partial.open("wb"))
            new: IO[bytes] | gzip.GzipFile = plain
            if path.suffix == ".gz":
                new = stack.enter_context(gzip.GzipFile("", "wb", fileobj=plain))
            new.writelines(rewriter.lines(old, may_grow=True))
            # The gateway waits from here until the new file is in place, and then opens that one.
            fcntl.flock(lock, fcntl.LOCK_EX)
            new.writelines(rewriter.lines(old))
        with partial.open("rb") as written:
            os.fsync(written.fileno())


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.GzipFile(path) if path.suffix == ".gz" else path.open("rb")


class _Rewriter:
    def __init__(self, path: Path, line_numbers: Collection[int], person: Person) -> None:
        self._texts = StoredTexts([path])
        self._compactor = Compactor()
        self._line_numbers = line_numbers
        self._person = person
        self._number = 0
        self._compacts = False
        """Whether the file has been compact so far. One of whole bodies stays as it is."""

    def lines(
        self, file: IO[bytes] | gzip.GzipFile, may_grow: bool = False, check_only: bool = False
    ) -> Iterator[bytes]:
        """Yield the new lines for the rest of the file."""
        while line := file.readline():
            if may_grow and not line.endswith(b"\n"):
                file.seek(-len(line), os.SEEK_CUR)
                return
            self._number += 1
            yield _TOMBSTONE if self._number in self._line_numbers else self._copy(line, check_only)

    def _copy(self, line: bytes, check_only: bool) -> bytes:
        try:
            record = orjson.loads(line)
            whole = self._texts.expand(record)
        except (ValueError, AttributeError):
            text = line.decode(errors="replace")
            sessions = (orjson.dumps(session).decode() for session in self._person.sessions)
            is_theirs = any(f'"session":{session}' in text for session in sessions)
            return _TOMBSTONE if is_theirs or self._person.is_named_in(text) else line
        self._compacts |= record.get("version") == COMPACT_VERSION
        if check_only or not self._compacts:
            return line
        # A record may refer to text in a removed one, so all are made compact again.
        return orjson.dumps(compact_record(whole, self._compactor)) + b"\n"
