"""Gives a compact record back its exact bodies. This is the inverse of `compacting`."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import orjson

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.compacting import MIN_BODY_LENGTH, name_of
from reactune_serve.gateway.recent import RecentTable

COMPACT_VERSION = 2
"""The version of a record that has `request_parts` or `response_parts`."""
BODIES = ("request", "response")

_MAX_CACHED_CHARACTERS = 2**22
_MAX_BODY_LENGTH = 2**27


class StoredTexts:
    """Finds the texts that records refer to, in the given files. They may still be growing.

    A file is scanned only as far as needed, and only the place of each text is kept.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self._files = [_IndexedFile(path) for path in paths]
        self._recent: RecentTable[str] = RecentTable(_MAX_CACHED_CHARACTERS, len)

    def expand(self, record: Json) -> Json:
        """Return the record as version 1 has it. A damaged one raises `ValueError`."""
        if record.get("version") != COMPACT_VERSION:
            return record
        expanded = {}
        for key, value in record.items():
            if key in ("request_parts", "response_parts"):
                expanded[key.removesuffix("_parts")] = self._join(value)
            else:
                expanded[key] = value
        return expanded | {"version": 1}

    def _join(self, parts: Any) -> str:
        pieces = []
        length = 0
        try:
            for part in parts:
                if isinstance(part, str):
                    self._recent.put(name_of(part), part)  # The next records will refer to it.
                pieces.append(part if isinstance(part, str) else self._follow(*part))
                length += len(pieces[-1])
                if length > _MAX_BODY_LENGTH:
                    raise ValueError(f"its body is longer than {_MAX_BODY_LENGTH:,} characters")
        except TypeError:
            raise ValueError("its parts are not texts and references") from None
        return "".join(pieces)

    def _follow(self, name: str, start: int = 0, length: int = _MAX_BODY_LENGTH) -> str:
        text = self._recent.get(name)
        if text is None:
            text = next(filter(None, (file.find(name) for file in self._files)), None)
            if text is None:
                raise ValueError("it repeats text from a line that was changed or removed")
            self._recent.put(name, text)
        return text[start : start + length]


class _IndexedFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._unpacked: IO[bytes] | None = None
        self._offsets: dict[int, int] = {}
        """Where the line with each text starts, by a hash of the text's name."""
        self._scanned = 0

    def __del__(self) -> None:
        if self._unpacked:
            self._unpacked.close()

    def find(self, name: str) -> str | None:
        with self._path.open("rb") as plain:
            file = self._readable(plain)
            if hash(name) in self._offsets:
                file.seek(self._offsets[hash(name)])
                return _name_texts(file.readline()).get(name)
            file.seek(self._scanned)
            while (line := file.readline()).endswith(b"\n"):
                texts = _name_texts(line)
                for other in texts:
                    self._offsets.setdefault(hash(other), self._scanned)
                self._scanned += len(line)
                if name in texts:
                    return texts[name]
        return None

    def _readable(self, plain: IO[bytes]) -> IO[bytes]:
        """Return the file itself or, if it is gzipped, a copy in which one can jump."""
        if self._path.suffix != ".gz":
            return plain
        if self._unpacked is None:
            self._unpacked = tempfile.TemporaryFile()  # noqa: SIM115  (It lives as long as this.)
            with suppress(EOFError, gzip.BadGzipFile, zlib.error):  # The whole lines still count.
                shutil.copyfileobj(gzip.GzipFile(fileobj=plain), self._unpacked)
        return self._unpacked


def _name_texts(line: bytes) -> dict[str, str]:
    try:
        record = orjson.loads(line.removeprefix(b"\xef\xbb\xbf"))
        return {name_of(text): text for text in _list_texts(record)}
    except (ValueError, TypeError, AttributeError):
        return {}


def _list_texts(record: Json) -> Iterator[str]:
    for body in BODIES:
        if len(record.get(body, "")) >= MIN_BODY_LENGTH:
            yield record[body]
        yield from (part for part in record.get(f"{body}_parts", ()) if isinstance(part, str))
