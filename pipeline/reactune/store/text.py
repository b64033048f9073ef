"""Opens a user's text file, however Windows or a spreadsheet saved it, gzipped or not."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO, TypeVar

from reactune_serve.base.errors import InputError

Item = TypeVar("Item")

_SAMPLE_BYTES = 1 << 20
_START_CHARACTERS = 1 << 16
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error)
_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def open_text(path: Path) -> TextIO:
    """Bytes that the encoding cannot explain become lone surrogates: see `undecodable`."""
    try:
        with path.open("rb") as file:
            sample = file.read(_SAMPLE_BYTES)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Name a file.") from None
    if zipped := sample.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            sample = zlib.decompressobj(wbits=31).decompress(sample, _SAMPLE_BYTES)
    encoding = _encoding(sample)
    errors = "replace" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    if zipped:
        return gzip.open(path, "rt", encoding=encoding, errors=errors)
    return path.open(encoding=encoding, errors=errors)


def until_damage(items: Iterator[Item], path: Path) -> Iterator[Item]:
    """Pass on what is read from `path`, and explain a gzip file that breaks off."""
    try:
        yield from items
    except _DAMAGE as error:
        raise InputError(
            f"{path} is a damaged gzip file ({error}). Copy it again, or keep what is whole "
            f"with: zcat {path.name} > whole.jsonl"
        ) from None


def read_start(path: Path) -> str:
    """Enough of a file to tell its form by."""
    with open_text(path) as file:
        return next(until_damage(map(file.read, [_START_CHARACTERS]), path))


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path) -> str:
    with open_text(path) as file:
        text = "".join(until_damage(file, path))
    if (at := undecodable(text)) is not None:
        line = text.count("\n", 0, at) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.")
    return text


def undecodable(text: str) -> int | None:
    """The index of the first character that is not text, if there is one."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None


def _encoding(sample: bytes) -> str:
    for mark, encoding in _MARKS:
        if sample.startswith(mark):
            return encoding
    if b"\0" in sample[:2]:
        return "utf-16-be" if sample[0] == 0 else "utf-16-le"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError:
        if _is_gb18030(sample):
            return "gb18030"
    return "utf-8"


def _is_gb18030(sample: bytes) -> bool:
    try:
        text = codecs.getincrementaldecoder("gb18030")().decode(sample)
    except UnicodeDecodeError:
        return False
    # Western text in a one-byte code page often decodes too, but into rare characters.
    foreign = "".join(char for char in text if not char.isascii())
    return len(foreign.encode("gb2312", "ignore")) >= 1.6 * len(foreign)
