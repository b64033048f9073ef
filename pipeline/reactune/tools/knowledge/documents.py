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
_SENTENCE_OR_LINE = re.compile(r".*?(?:[.!?] +|[。！？；]|\n+|\Z)", re.DOTALL)
_MAX_TITLE_CHARS = 300


class Passage(NamedTuple):
    """Holds a piece of a document, which a search finds as one result."""

    title: str
    text: str
    place: str
    """The line or the page, written to follow the file's name: `:12` or `, page 3`."""


def read_passages(path: Path, size: int) -> list[Passage]:
    """Read a file as passages of at most `size` characters.

    A Chinese character counts as two, so that a passage still fits an embedding model.
    """
    readers = {".pdf": _read_pdf, ".jsonl": _read_jsonl, ".txt": _read_plain_text}
    read = readers.get(suffix_of(path), _read_markdown)
    return [
        Passage(part.title[:_MAX_TITLE_CHARS], text, part.place)
        for part in read(path)
        for text in _split_text(part.text, size)
    ]


def _split_text(text: str, size: int) -> list[str]:
    """Split `text` at the ends of sentences or lines. Only a very long one is cut inside."""
    width = len(text.encode("gb18030", "replace"))  # This encoding gives Chinese two bytes.
    max_chars = max(size * len(text) // max(width, 1), 1)
    chunks = [""]
    for sentence in _SENTENCE_OR_LINE.findall(text):
        for start in range(0, len(sentence), max_chars):
            piece = sentence[start : start + max_chars]
            if len(chunks[-1]) + len(piece) > max_chars:
                chunks.append("")
            chunks[-1] += piece
    return [chunk.strip() for chunk in chunks if chunk.strip()]


def _read_plain_text(path: Path) -> Iterator[Passage]:
    yield Passage(path.stem, read_text(path), "")


def _read_markdown(path: Path) -> Iterator[Passage]:
    """Yield each section. Its title is its own heading, after the headings above it."""
    headings: dict[int, str] = {}
    lines: list[str] = []
    start = 1
    in_code_block = False

    def current_section() -> Passage:
        title = " > ".join(headings.values()) or path.stem
        return Passage(title, "\n".join(lines), f":{start}")

    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.lstrip().startswith("```"):
            in_code_block = not in_code_block
        heading = _HEADING.match(line)
        if in_code_block or not heading:
            lines.append(line)
            continue
        yield current_section()
        level = len(heading[1])
        headings = {outer: text for outer, text in headings.items() if outer < level}
        headings[level] = heading[2].strip("# ")[:_MAX_TITLE_CHARS]
        lines, start = [], number
    yield current_section()


def _read_jsonl(path: Path) -> Iterator[Passage]:
    """Yield each record's text field, or the whole record as JSON if it has none."""
    for line, record in read_records(path):
        fields = record if isinstance(record, dict) else {"text": record}
        candidates = (fields.get(key) for key in ("text", "content", "body"))
        text = next((value for value in candidates if isinstance(value, str)), None)
        yield Passage(str(fields.get("title") or path.stem), text or dump(record), f":{line}")


def _read_pdf(path: Path) -> Iterator[Passage]:
    """Yield each page."""
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        texts = [page.extract_text() for page in pypdf.PdfReader(path).pages]
    except Exception as error:  # A damaged file can raise anything.
        raise InputError(f"{path} cannot be read as PDF ({error}). Export it again.") from None
    if not any(map(str.strip, texts)):
        raise InputError(f"{path} holds no text, as with a scan. Run OCR on it first.")
    for number, text in enumerate(texts, start=1):
        yield Passage(path.stem, text.encode(errors="replace").decode(), f", page {number}")
