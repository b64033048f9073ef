"""Reads a workbook, or CSV with any delimiter. Either may have a title above and a total below."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from reactune.store import workbooks
from reactune.store.entries import Entry
from reactune.store.text import MAX_TEXT_LENGTH, explain_gzip_errors, open_text, undecodable
from reactune_serve.base.errors import InputError
from reactune_serve.base.progress import note

SUFFIXES = (".csv", ".tsv", *workbooks.SUFFIXES)

_DELIMITERS = ",;\t|"
_MAX_CELL_LENGTH = 2**31 - 1
_MAX_TITLE_LINES = 20
_MAX_HEADER_LENGTH = 2**16
_TOTAL_LABELS = {"total", "totals", "grand total", "sum", "合计", "总计"}

_Row = tuple[int, list[str] | str]
"""The line of a row, and its cells or what is wrong with it."""


class NoHeaderError(InputError):
    """No line near the top of a CSV file names one of the needed columns."""


def read_sheet(
    path: Path, known: Collection[str], needed: Collection[str], max_length: int = 0
) -> Iterator[Entry]:
    """Yield each row as a dict of cells by column name. A last row of totals is left out.

    The header is the first line that has one of the `needed` names. A column name that differs
    from one of `known` only in letter case or spaces gets the known spelling. `max_length` raises
    the limit on the characters in a row.
    """
    rows = _read_rows(path, known, needed, max(max_length, MAX_TEXT_LENGTH))
    last_row: Entry | None = None
    for row in explain_gzip_errors(rows, path):
        if last_row:
            yield last_row
        last_row = row
    if last_row is None:
        return
    if _is_total(last_row):
        note(f"{path}:{last_row.line}: leaving out the row of totals.")
    else:
        yield last_row


def _is_total(row: Entry) -> bool:
    if not row.value:
        return False
    first_cell = next((cell for cell in row.value.values() if cell), "")
    return first_cell.lower().rstrip(":：") in _TOTAL_LABELS


def _read_rows(
    path: Path, known: Collection[str], needed: Collection[str], max_length: int
) -> Iterator[Entry]:
    is_workbook = path.suffix.lower() in workbooks.SUFFIXES
    rows = _read_workbook(path, needed) if is_workbook else _read_csv(path, needed, max_length)
    header: list[str] = []
    names: list[str] = []
    for line, row in rows:
        if isinstance(row, str):
            yield Entry(line, problem=row)
        elif not header:
            header = row
            names = _column_names(header, known, f"{path}:{line}")
        elif any(row) and row != header:
            cells = zip(names, row, strict=False)
            yield Entry(line, {name: cell for name, cell in cells if name})


def _read_workbook(path: Path, needed: Collection[str]) -> Iterator[_Row]:
    """Yield the rows from the header on, of the one sheet that has such a header."""
    needed_names = {_plain(name) for name in needed}
    tables: dict[str, list[_Row]] = {}
    for name, rows in workbooks.read_workbook(path):
        for index, row in enumerate(rows[:_MAX_TITLE_LINES]):
            if not needed_names.isdisjoint(map(_plain, row)):
                tables[name] = list(enumerate(rows[index:], start=index + 1))
                break
    if not tables:
        raise _no_header(path, needed)
    if len(tables) > 1:
        raise InputError(
            f"{path}: the sheets {' and '.join(tables)} each have such a table. Hide all but one, "
            "or save each as a file of its own."
        )
    (table,) = tables.values()
    yield from table


def _read_csv(path: Path, needed: Collection[str], max_length: int) -> Iterator[_Row]:
    """Yield the rows from the header on."""
    csv.field_size_limit(_MAX_CELL_LENGTH)
    with open_text(path) as file:
        source = _BoundedLines(file, path, max_length)
        top_lines = list(islice(source, _MAX_TITLE_LINES))
        delimiter, header_index = _find_header(top_lines, needed, path)
        lines = chain(top_lines[header_index:], source)
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        width = 0
        while True:
            line = header_index + reader.line_num + 1
            source.start_row(line)
            try:
                row = [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                yield line, f"this is not valid CSV ({error}); check its quotes"
                continue
            if width and undecodable("".join(row)) is not None:
                yield line, "this is not UTF-8 text"
            elif width and any(row[width:]):
                fix = f"put quotes around a cell that holds {delimiter!r}"
                yield line, f"this row has more cells than the header; {fix}"
            else:
                width = width or len(row)
                yield line, row


class _BoundedLines:
    """The lines of a file. It refuses the file as soon as one row is too long to hold."""

    def __init__(self, file: TextIO, path: Path, max_length: int) -> None:
        self._file = file
        self._path = path
        self._max_length = self._room = max_length
        self._line = 0

    def start_row(self, line: int) -> None:
        self._room, self._line = self._max_length, line - 1

    def __iter__(self) -> "_BoundedLines":
        return self

    def __next__(self) -> str:
        text = self._file.readline(self._room + 1)
        self._room -= len(text)
        self._line += 1
        if self._room < 0:
            raise InputError(
                f"{self._path}:{self._line}: a row has more than {self._max_length:,} characters. "
                "Remove it, or check its quotes."
            )
        if not text:
            raise StopIteration
        return text


def _plain(name: str) -> str:
    """Return a column's name as a program would write it: `Task ID` is `task_id`."""
    return re.sub(r"[\s-]+", "_", name.strip(' "\n\u00a0').lower())


def _no_header(path: Path, needed: Collection[str]) -> NoHeaderError:
    return NoHeaderError(f"{path}:1: no column is named {' or '.join(needed)}. Add a header row.")


def _column_names(header: list[str], known: Collection[str], location: str) -> list[str]:
    spellings = {_plain(name): name for name in known}
    names = [spellings.get(_plain(name), name) for name in header]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{location}: two columns are named {name}. Rename one.")
    return names


def _find_header(lines: list[str], needed: Collection[str], path: Path) -> tuple[str, int]:
    """Return the delimiter and the index of the header line."""
    needed_names = {_plain(name) for name in needed}
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            if any(
                _plain(cell) in needed_names for cell in line[:_MAX_HEADER_LENGTH].split(delimiter)
            ):
                return delimiter, index
    raise _no_header(path, needed)
