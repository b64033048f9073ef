"""Reads JSON that another program sent."""

import json
from typing import Any

import orjson

Json = dict[str, Any]
"""A JSON object."""

MAX_NESTING = 100


def loads(text: bytes | str) -> Any:
    """Parse JSON quickly, and as leniently as model servers do."""
    try:
        return orjson.loads(text)
    except ValueError:  # Half of a surrogate pair, or NaN, which servers accept.
        return json.loads(text if isinstance(text, str) else text.decode())


def too_deep(value: Any) -> bool:
    """Whether lists and objects are nested more than `MAX_NESTING` deep."""
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            item
            for outer in level
            if isinstance(outer, dict | list)
            for item in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(item, dict | list)
        ]
        if not level:
            return False
    return True
