"""Reads Markdown, text, PDF and JSONL files as passages."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reactune.core.json_values import dump
from reactune.store.records import read_records
from reactune.store.text import read_text, suffix_of
from reactune_serve.base.errors import InputError

SUFFIXES = (".md", ".markdown", ".txt", ".pdf", ".jsonl")

_HEADING = re.compile(r"(#{1,6}) +(.*)")
# Each piece ends at a sentence, or else at a line.
_LONGEST_TITLE = 300
_PIECE = re.compile(r".*?(?:[.!?] +|[。！？；]|\n+|\Z)", re.DOTALL)


class Passage(NamedTuple):
    title: str
    text: str
    place: str
    """The line or the page, as in `:12` or `, page 3`."""


def read_passages(path: Path, size: int) -> list[Passage]:
    read = {".pdf": _pages, ".jsonl": _records, ".txt": _text}.get(suffix_of(path), _sections)
    return [
        Passage(part.title[:_LONGEST_TITLE], text, part.place)
        for part in read(path)
        for text in _cut(part.text, size)
    ]


def _cut(text: str, size: int) -> Iterator[str]:
    """A Chinese character counts double, so that a passage still fits an embedding model."""
    size, held = max(size * len(text) // max(len(text.encode("gb18030", "replace")), 1), 1), ""
    for piece in _PIECE.findall(text):
        for at in range(0, len(piece), size):
            if len(held) + len(part := piece[at : at + size]) > size:
                yield from filter(None, [held.strip()])
                held = ""
            held += part
    if held.strip():
        yield held.strip()


def _text(path: Path) -> Iterator[Passage]:
    yield Passage(path.stem, read_text(path), "")


def _sections(path: Path) -> Iterator[Passage]:
    titles, lines, start, fenced = dict[int, str](), list[str](), 1, False
    for number, line in enumerate([*read_text(path).split("\n"), None], start=1):
        fenced ^= bool(line and line.lstrip().startswith("```"))
        heading = _HEADING.match(line) if line and not fenced else None
        if line is not None and not heading:
            lines.append(line)
            continue
        yield Passage(" > ".join(titles.values()) or path.stem, "\n".join(lines), f":{start}")
        if heading:
            level = len(heading[1])
            titles = {n: t for n, t in titles.items() if n < level} | {
                level: heading[2].strip("# ")[:_LONGEST_TITLE]
            }
            lines, start = [], number


def _records(path: Path) -> Iterator[Passage]:
    for line, record in read_records(path):
        fields = record if isinstance(record, dict) else {"text": record}
        texts = (fields.get(key) for key in ("text", "content", "body"))
        text = next((text for text in texts if isinstance(text, str)), None)
        yield Passage(str(fields.get("title") or path.stem), text or dump(record), f":{line}")


def _pages(path: Path) -> list[Passage]:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        texts = [page.extract_text() for page in pypdf.PdfReader(path).pages]
    except Exception as error:  # A damaged file can raise anything.
        raise InputError(f"{path} cannot be read as PDF ({error}). Export it again.") from None
    if not any(map(str.strip, texts)):
        raise InputError(f"{path} holds no text, as with a scan. Run OCR on it first.")
    return [
        Passage(path.stem, text.encode(errors="replace").decode(), f", page {number}")
        for number, text in enumerate(texts, start=1)
    ]
