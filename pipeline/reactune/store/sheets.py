"""Reads CSV as spreadsheets write it: any delimiter, a title above, a total below."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

from reactune.store.entries import Entry
from reactune.store.text import open_text, undecodable, until_damage
from reactune_serve.base.errors import InputError
from reactune_serve.base.progress import note

SUFFIXES = (".csv", ".tsv")

_TITLE_LINES = 20
_TOTALS = {"total", "totals", "grand total", "sum", "合计", "总计"}


class NoHeaderError(InputError):
    pass


def read_sheet(path: Path, known: Collection[str], needed: Collection[str]) -> Iterator[Entry]:
    """A row's cells by column. The header is the first line that has one of the `needed` names.

    A column that is one of `known` but for its case gets that spelling.
    """
    held: Entry | None = None
    for entry in until_damage(_rows(path, known, needed), path):
        if held:
            yield held
        held = entry
    first = next(filter(None, held.value.values()), "") if held and held.value else ""
    if held and first.lower().rstrip(":：") in _TOTALS:
        note(f"{path}:{held.line}: leaving out the row of totals.")
    elif held:
        yield held


def _rows(path: Path, known: Collection[str], needed: Collection[str]) -> Iterator[Entry]:
    csv.field_size_limit(2**31 - 1)
    with open_text(path) as file:
        top = list(islice(file, _TITLE_LINES))
        delimiter, above = _find_header(top, needed, path)
        lines = chain(top[above:], file)
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        header: list[str] = []
        names: list[str] = []
        while True:
            line = above + reader.line_num + 1
            try:
                row = [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                yield Entry(line, problem=f"this is not valid CSV ({error}); check its quotes")
                continue
            if not header:
                header, names = row, _names(row, known, f"{path}:{line}")
            elif undecodable("".join(row)) is not None:
                yield Entry(line, problem="this is not UTF-8 text")
            elif any(row[len(names) :]):
                fix = f"put quotes around a cell that holds {delimiter!r}"
                yield Entry(line, problem=f"this row has more cells than the header; {fix}")
            elif any(row) and row != header:
                yield Entry(line, {name: c for name, c in zip(names, row, strict=False) if name})


def _names(header: list[str], known: Collection[str], place: str) -> list[str]:
    spelt = {name.lower(): name for name in known}
    names = [spelt.get(name.lower(), name) for name in header]
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{place}: two columns are named {twice[0]}. Rename one.")
    return names


def _find_header(lines: list[str], needed: Collection[str], path: Path) -> tuple[str, int]:
    wanted = {name.lower() for name in needed}
    for index, line in enumerate(lines):
        for delimiter in ",;\t|":
            if any(cell.strip(' "\n').lower() in wanted for cell in line.split(delimiter)):
                return delimiter, index
    raise NoHeaderError(f"{path}:1: no column is named {' or '.join(needed)}. Add a header row.")
