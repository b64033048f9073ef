"""Reads CSV as spreadsheets write it: with any delimiter, a title above and a total below."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

from reactune.store.entries import Entry
from reactune.store.text import explain_gzip_errors, open_text, undecodable
from reactune_serve.base.errors import InputError
from reactune_serve.base.progress import note

SUFFIXES = (".csv", ".tsv")

_DELIMITERS = ",;\t|"
_MAX_CELL_LENGTH = 2**31 - 1
_MAX_TITLE_LINES = 20
_TOTAL_LABELS = {"total", "totals", "grand total", "sum", "合计", "总计"}


class NoHeaderError(InputError):
    """No line near the top of a CSV file names one of the needed columns."""


def read_sheet(path: Path, known: Collection[str], needed: Collection[str]) -> Iterator[Entry]:
    """Yield each row as a dict of cells by column name. A last row of totals is left out.

    The header is the first line that has one of the `needed` names. A column name that differs
    from one of `known` only in letter case gets the known spelling.
    """
    last_row: Entry | None = None
    for row in explain_gzip_errors(_read_rows(path, known, needed), path):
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


def _read_rows(path: Path, known: Collection[str], needed: Collection[str]) -> Iterator[Entry]:
    csv.field_size_limit(_MAX_CELL_LENGTH)
    with open_text(path) as file:
        top_lines = list(islice(file, _MAX_TITLE_LINES))
        delimiter, header_index = _find_header(top_lines, needed, path)
        lines = chain(top_lines[header_index:], file)
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        header: list[str] = []
        names: list[str] = []
        while True:
            line = header_index + reader.line_num + 1
            try:
                row = [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                yield Entry(line, problem=f"this is not valid CSV ({error}); check its quotes")
                continue
            if not header:
                header = row
                names = _column_names(header, known, f"{path}:{line}")
            elif undecodable("".join(row)) is not None:
                yield Entry(line, problem="this is not UTF-8 text")
            elif any(row[len(names) :]):
                fix = f"put quotes around a cell that holds {delimiter!r}"
                yield Entry(line, problem=f"this row has more cells than the header; {fix}")
            elif any(row) and row != header:
                cells = zip(names, row, strict=False)
                yield Entry(line, {name: cell for name, cell in cells if name})


def _column_names(header: list[str], known: Collection[str], location: str) -> list[str]:
    spellings = {name.lower(): name for name in known}
    names = [spellings.get(name.lower(), name) for name in header]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{location}: two columns are named {name}. Rename one.")
    return names


def _find_header(lines: list[str], needed: Collection[str], path: Path) -> tuple[str, int]:
    """Return the delimiter and the index of the header line."""
    needed_names = {name.lower() for name in needed}
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            if any(cell.strip(' "\n').lower() in needed_names for cell in line.split(delimiter)):
                return delimiter, index
    raise NoHeaderError(f"{path}:1: no column is named {' or '.join(needed)}. Add a header row.")
