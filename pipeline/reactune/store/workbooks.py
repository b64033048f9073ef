"""Reads the sheets of a workbook, from Excel or LibreOffice, as rows of text."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from reactune.store.text import open_bytes
from reactune_serve.base.errors import InputError

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_MAX_UNPACKED_MB = 256
_MAX_CELLS = 20_000_000
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^>/]{0,200}>')
_DIGITS_SHOWN = 15
"""A spreadsheet shows so many digits. The rest is noise of binary fractions."""


def read_workbook(path: Path) -> Iterator[tuple[str, list[list[str]]]]:
    """Yield the name and the rows of each visible sheet. A row's index gives its number."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with open_bytes(path) as file:
        try:
            _check_size(path)
            workbook = CalamineWorkbook.from_filelike(file)
            for sheet in workbook.sheets_metadata:
                if sheet.visible == SheetVisibleEnum.Visible:
                    rows = workbook.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                    yield sheet.name, [list(map(_as_shown, row)) for row in rows]
        except (CalamineError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} cannot be read as a workbook ({error}). Save it again, with no password."
            ) from None


def _check_size(path: Path) -> None:
    """Refuse a small file that unpacks to a huge one, or whose cells lie very far apart."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_MB * 2**20:
            raise InputError(f"{path} unpacks to over {_MAX_UNPACKED_MB} MB. Save it as CSV.")
        for name in archive.namelist():
            rows = columns = 0
            for cell in _FILLED_CELL.finditer(archive.read(name) if "sheets/" in name else b""):
                rows, columns = max(rows, int(cell[2])), max(columns, _column_number(cell[1]))
            if rows * columns > _MAX_CELLS:
                raise InputError(
                    f"{path}:{rows}: a sheet spans over {_MAX_CELLS:,} cells. Delete the stray "
                    "cells below and right of the table, or save it as CSV."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))


def _as_shown(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.{_DIGITS_SHOWN}g}"
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell).strip()
