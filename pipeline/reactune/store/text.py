"""Opens a user's text file, which may be gzipped and may have any common encoding."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from io import BufferedReader
from pathlib import Path
from typing import TextIO, TypeVar

from reactune_serve.base.errors import InputError
from reactune_serve.base.progress import note

Item = TypeVar("Item")

MAX_TEXT_LENGTH = 2**26
"""The most characters in a file that is read whole, in a row of a table, or in a task."""

_HEAD_BYTES = 1 << 20
_START_CHARACTERS = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WBITS = 16 + zlib.MAX_WBITS
_GZIP_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error)

_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("gb18030", "big5hkscs", "cp932", "euc_jis_2004", "cp949"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1256"),
)
# Logs are mostly ASCII, which chardet takes as evidence for cp1252. So its sample leaves out the
# leading ASCII, and the end of each later stretch. Bytes go in pairs, to keep UTF-16 aligned.
_SPARE_ASCII = re.compile(rb"\A[\x01-\x7f]{2}[\x00-\x7f]*|(?<=[\x01-\x7f]{4})(?:[\x01-\x7f]{2})++")
# One broken byte in the sample makes chardet rule out UTF-8, so the sample is short. A broken byte
# after it is reported with its line.
_SAMPLE_BYTES = 64


def open_bytes(path: Path) -> BufferedReader:
    """Open a file for reading bytes. A missing or unreadable file raises `InputError`."""
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Name a file.") from None


def open_text(path: Path) -> TextIO:
    """Open a file for reading text, in the encoding that chardet detects.

    Bytes that are not valid in that encoding become lone surrogates, so that a reader can report
    their line and go on. `undecodable` finds them.
    """
    with open_bytes(path) as file:
        head = file.read(_HEAD_BYTES)
    is_gzip = head.startswith(_GZIP_MAGIC)
    if is_gzip:
        with suppress(zlib.error):  # `explain_gzip_errors` reports this later.
            head = zlib.decompressobj(_GZIP_WBITS).decompress(head, _HEAD_BYTES)
    encoding = _detect_encoding(head)
    if not encoding.startswith("utf"):
        _note_encoding(path, encoding)
    errors = "replace" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    if is_gzip:
        return gzip.open(path, "rt", encoding=encoding, errors=errors)
    return path.open(encoding=encoding, errors=errors)


def explain_gzip_errors(items: Iterator[Item], path: Path) -> Iterator[Item]:
    """Yield the items that are read from `path`. A damaged gzip file raises `InputError`."""
    try:
        yield from items
    except _GZIP_ERRORS as error:
        raise InputError(
            f"{path} is a damaged gzip file ({error}). Copy it again, or keep what is whole "
            f"with: zcat {path.name} > whole.jsonl"
        ) from None


def read_start(path: Path) -> str:
    """Return the start of a file's text, which is enough to recognise its format."""
    with open_text(path) as file:
        lazy_read = map(file.read, [_START_CHARACTERS])
        return next(explain_gzip_errors(lazy_read, path))


def suffix_of(path: Path) -> str:
    """Return a file's suffix in lower case, ignoring `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path) -> str:
    """Return a file's whole text. Bytes that are not text raise `InputError` with their line."""
    with open_text(path) as file:
        text = next(explain_gzip_errors(map(file.read, [MAX_TEXT_LENGTH + 1]), path))
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(f"{path} has more than {MAX_TEXT_LENGTH:,} characters. Split it.")
    position = undecodable(text)
    if position is not None:
        line = text.count("\n", 0, position) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.")
    return text


def undecodable(text: str) -> int | None:
    """Return the index of the first byte that `open_text` could not decode, or None."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None


@cache  # A file is opened several times, and one note is enough.
def _note_encoding(path: Path, encoding: str) -> None:
    note(f"Reading {path} as {encoding}. If its text comes out wrong, save it as UTF-8.")


def _detect_encoding(head: bytes) -> str:
    import chardet  # Slow to import, and `reactune --help` reads no file.

    result = chardet.detect(
        _SPARE_ASCII.sub(b"", head, count=_SAMPLE_BYTES),  # Later stretches are past the sample.
        max_bytes=_SAMPLE_BYTES,
        include_encodings=_ENCODINGS,
        no_match_encoding="utf-8",
        empty_input_encoding="utf-8",
        compat_names=False,
    )
    # Binary data has no encoding. Read as UTF-8, its first bad line is reported.
    return result["encoding"] or "utf-8"
