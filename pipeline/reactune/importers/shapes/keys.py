"""Finds a field of an object by any of its usual names, however the log spells them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from reactune_serve.base.json_values import Json

_SEPARATORS = re.compile(r"[\W_]+")
_MAX_NAME_LENGTH = 128


def plain_name(name: object) -> str:
    """Return a name in lower case and without separators: `toolCallId` equals `tool_call_id`."""
    return _simplify(name[:_MAX_NAME_LENGTH]) if isinstance(name, str) else ""


@lru_cache(maxsize=4096)
def _simplify(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()


def plain_fields(value: Json) -> Json:
    """Return the fields under their plain names. Null fields, which pad many logs, are left out."""
    return {plain_name(key): item for key, item in value.items() if item is not None}


def pick(fields: Json, names: Iterable[str]) -> Any:
    """Return the value of the first of `names` that is in `fields`, or None."""
    return next((fields[name] for name in names if name in fields), None)


def pick_text(fields: Json, names: Iterable[str]) -> str | None:
    """Return the first of the named values that is a text and not empty, or None."""
    values = (fields.get(name) for name in names)
    return next((value for value in values if value and isinstance(value, str)), None)
