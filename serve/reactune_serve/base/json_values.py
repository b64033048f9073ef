"""Reads JSON that another program sent."""

import json
from collections.abc import Callable
from typing import Any

import orjson

Json = dict[str, Any]
"""A JSON object."""

MAX_NESTING = 100
"""How deeply lists and objects may be nested in JSON that Reactune accepts."""
_CONTAINERS = (dict, list)


def loads(text: bytes | str) -> Any:
    """Parse JSON quickly, and as leniently as model servers do."""
    try:
        return orjson.loads(text)
    except ValueError:  # Half of a surrogate pair, or NaN, which servers accept.
        if not isinstance(text, str):
            text = text.decode()
        return json.loads(text)


def dumps(value: Any) -> bytes:
    """Write JSON quickly, for a hash or a size. Like `loads`, it takes what orjson refuses."""
    try:
        return orjson.dumps(value)
    except TypeError:
        return json.dumps(value).encode()


def too_deep(value: Any) -> bool:
    """Return whether lists and objects are nested more than `MAX_NESTING` deep."""
    level = [value] if isinstance(value, _CONTAINERS) else []
    for _ in range(MAX_NESTING):
        level = _containers_inside(level)
        if not level:
            return False
    return True


def _containers_inside(values: list[Any]) -> list[Any]:
    """Return the lists and objects that are direct children of some lists and objects."""
    return [
        child
        for value in values
        for child in (value.values() if isinstance(value, dict) else value)
        if isinstance(child, _CONTAINERS)
    ]


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of a JSON value with `change` applied to every string and key."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): map_strings(item, change) for key, item in value.items()}
    return value
