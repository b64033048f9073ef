"""Checks a call's arguments against its tool's JSON schema, which may come from any log."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.validators import extend
from referencing import Registry
from referencing.exceptions import Unresolvable

from reactune_serve.base.json_values import Json

_MAX_MESSAGE_LENGTH = 200
_REPEATED_GROUP = re.compile(r"\)[*+{]")
_SIMPLE_KEYS = {"type", "properties", "required", "additionalProperties", "description", "title"}


def schema_violation(schema: Json, arguments: Json) -> str | None:
    """Return a message that says how the arguments break the schema, or None if they fit."""
    if _obviously_fits(schema, arguments):
        return None
    try:
        error = best_match(_validator(json.dumps(schema)).iter_errors(arguments))
    except Unresolvable as unresolved:
        return f"its schema refers to {unresolved.ref}, which is not part of it"
    except RecursionError:
        return "its schema refers to itself without end"
    if error is None:
        return None
    message: str = error.message[:_MAX_MESSAGE_LENGTH]
    path = ".".join(map(str, error.absolute_path))
    return f"{path}: {message}" if path else message


def _obviously_fits(schema: Json, arguments: Json) -> bool:
    """Skip the slow validator for the usual call: strings for parameters that take any string."""
    if not schema:
        return True
    if not schema.keys() <= _SIMPLE_KEYS or schema.get("type", "object") != "object":
        return False
    properties = schema.get("properties", {})
    for name, value in arguments.items():
        parameter = properties.get(name)
        takes_text = isinstance(parameter, dict) and parameter.get("type") == "string"
        if not (takes_text and isinstance(value, str) and parameter.keys() <= _SIMPLE_KEYS):
            return False
    return all(name in arguments for name in schema.get("required", ()))


def _check_pattern(_: Any, pattern: str, value: Any, __: Json) -> Iterator[ValidationError]:
    """Check `pattern`, unless it has a repeated group, which can take exponential time."""
    checkable = isinstance(value, str) and not _REPEATED_GROUP.search(pattern)
    if checkable and not re.search(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _check_unique(_: Any, required: bool, value: Any, __: Json) -> Iterator[ValidationError]:
    """Check `uniqueItems` in linear time. The library compares every pair of objects."""
    if not required or not isinstance(value, list):
        return
    if len({json.dumps(item, sort_keys=True) for item in value}) < len(value):
        yield ValidationError("an item stands twice")


_KEYWORD_CHECKS = {"pattern": _check_pattern, "uniqueItems": _check_unique}
_Validator = extend(Draft202012Validator, _KEYWORD_CHECKS)  # type: ignore[no-untyped-call]


@lru_cache(maxsize=1024)
def _validator(schema: str) -> Any:
    # The registry is empty, because a `$ref` in a log must never make us fetch anything.
    return _Validator(json.loads(schema), registry=Registry())
