"""Writes the lists of records in a JSON result as tables, so that no key is repeated.

    id|name|price
    A1|Green tea|3.50
    B2|"Cups | mugs"|12

Nothing is lost. A text is in quotes only where it could be misread, and a number keeps its digits.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from reactune.core.json_values import dump

_MIN_ROWS = 2
_NEEDS_QUOTES = re.compile(
    r'[|\n\r]|\A[\s"\[{]|[\s:]\Z'
    r"|\A(?:|true|false|null|-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?)\Z"
)


@dataclass(frozen=True)
class _Number:
    """A number as the result spelt it. An answer may quote `3.50`, which as a float is `3.5`."""

    text: str


def with_tables(result: str) -> str:
    """Return a result with its records as tables. Any other result is returned as it is.

    The records are the whole result, or a field of it. Such a field gets a `name:` line, and
    follows the other fields, which stay JSON.
    """
    if not result.lstrip().startswith(("[", "{")):
        return result
    try:
        value = json.loads(
            result, parse_float=_Number, parse_int=_Number, object_pairs_hook=_object
        )
        text = _write_tables(value)
        text.encode()  # An escape in the JSON may stand for half a character.
    except (ValueError, RecursionError):
        return result
    return text or result


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


def _write_tables(value: Any) -> str:
    """Return the text for a parsed result, or an empty string if it holds no records."""
    if _is_table(value):
        return _write_table(value)
    if not isinstance(value, dict):
        return ""
    tables = {name: field for name, field in value.items() if _is_table(field)}
    parts = [f"{_write_cell(name)}:\n{_write_table(rows)}" for name, rows in tables.items()]
    if others := {name: field for name, field in value.items() if tables and name not in tables}:
        parts.insert(0, _write_json(others))
    return "\n".join(parts)


def _is_table(value: Any) -> bool:
    if not isinstance(value, list) or len(value) < _MIN_ROWS:
        return False
    return all(isinstance(row, dict) and row and row.keys() == value[0].keys() for row in value)


def _write_table(rows: list[dict[str, Any]]) -> str:
    names = list(rows[0])
    lines = [names, *([row[name] for name in names] for row in rows)]
    return "\n".join("|".join(map(_write_cell, line)) for line in lines)


def _write_cell(value: Any) -> str:
    if isinstance(value, str) and not _NEEDS_QUOTES.search(value):
        return value
    return _write_json(value)


def _write_json(value: Any) -> str:
    if isinstance(value, _Number):
        return value.text
    if isinstance(value, list):
        return f"[{', '.join(map(_write_json, value))}]"
    if isinstance(value, dict):
        pairs = (f"{dump(name)}: {_write_json(field)}" for name, field in value.items())
        return f"{{{', '.join(pairs)}}}"
    return dump(value)
