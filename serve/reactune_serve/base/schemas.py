"""Checks a value against a JSON schema that came from another program, and may be hostile.

No check fetches anything, and none can take exponential time.
"""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache, partial
from typing import Annotated, Any

import pydantic
from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.validators import extend
from referencing import Registry
from referencing.exceptions import Unresolvable

from reactune_serve.base.json_values import Json

_MAX_MESSAGE_LENGTH = 200
_MAX_CPU_S = 1.0
_REPEATING_KEYWORDS = ("$ref", "$dynamicRef", "unevaluatedProperties", "unevaluatedItems")
"""Only these can apply one part of a schema to one value many times, so they watch the time."""
_REPEATED_GROUP = re.compile(r"\)[*+{]")
_CHECKED_FORMATS = ("date", "email", "ipv4", "ipv6", "uuid")
_USUAL_CHECKS = Draft202012Validator.VALIDATORS

_Errors = Iterator[ValidationError]
_deadline: ContextVar[float] = ContextVar("deadline")


class _UncheckableError(Exception):
    """A schema cannot be checked safely. The message says why."""


def find_violation(schema: Json, value: Any, *, exact: bool) -> str | None:
    """Return a message that says how `value` breaks the schema, or None if it fits.

    With `exact`, formats such as `date` count too, and a pattern that cannot be checked is broken.
    """
    _deadline.set(time.thread_time() + _MAX_CPU_S)
    try:
        error = best_match(_validator(json.dumps(schema), exact).iter_errors(value))
    except Unresolvable as unresolved:
        return f"its schema refers to {unresolved.ref}, which is not part of it"
    except RecursionError:
        return "its schema refers to itself without end"
    except _UncheckableError as uncheckable:
        return f"its schema {uncheckable}"
    except Exception:  # The library raises many kinds of error for a malformed schema.
        return "its schema is no JSON Schema"
    if error is None:
        return None
    message: str = error.message[:_MAX_MESSAGE_LENGTH]
    path = ".".join(map(str, error.absolute_path))
    return f"{path}: {message}" if path else message


@lru_cache(maxsize=1024)
def _validator(schema_text: str, exact: bool) -> Any:
    if '"unevaluatedProperties"' in schema_text and '"patternProperties"' in schema_text:
        raise _UncheckableError("has both unevaluatedProperties and patternProperties")
    schema = json.loads(schema_text, object_hook=_without_draft)
    # The registry is empty, because a `$ref` must never make us fetch anything.
    if exact:
        return _ExactValidator(schema, registry=Registry(), format_checker=_FORMATS)
    return _LenientValidator(schema, registry=Registry())


def _without_draft(part: Json) -> Json:
    """Drop `$schema`, which would make the library switch to a validator without our limits."""
    if isinstance(part.get("$schema"), str):
        del part["$schema"]
    return part


@lru_cache(maxsize=1024)
def _linear_regex(pattern: str) -> pydantic.TypeAdapter[str]:
    """Compile a pattern with pydantic's engine, which takes linear time, unlike Python's."""
    try:
        return pydantic.TypeAdapter(Annotated[str, pydantic.Field(pattern=pattern)])
    except Exception:
        raise _UncheckableError("has a pattern that cannot be matched in linear time") from None


def _matches(pattern: str, text: str) -> bool:
    try:
        _linear_regex(pattern).validate_python(text)
    except pydantic.ValidationError:
        return False
    return True


def _check_pattern(_: Any, pattern: str, value: Any, __: Json) -> _Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _check_plain_pattern(validator: Any, pattern: str, value: Any, schema: Json) -> _Errors:
    """Check `pattern`, unless it has a repeated group, a lookaround or a backreference."""
    if _REPEATED_GROUP.search(pattern):
        return
    try:
        yield from _check_pattern(validator, pattern, value, schema)
    except _UncheckableError:
        return


def _check_pattern_keys(validator: Any, patterns: Json, value: Any, _: Json) -> _Errors:
    if not isinstance(value, dict):
        return
    for pattern, part in patterns.items():
        for key in filter(partial(_matches, pattern), value):
            yield from validator.descend(value[key], part, path=key)


def _check_other_keys(validator: Any, part: Any, value: Any, schema: Json) -> _Errors:
    """Check `additionalProperties`. The library would match key patterns with Python's engine."""
    patterns = schema.get("patternProperties")
    if patterns and isinstance(value, dict):
        value = {
            key: item
            for key, item in value.items()
            if not any(_matches(pattern, key) for pattern in patterns)
        }
        schema = {"properties": schema.get("properties", {})}
    yield from _USUAL_CHECKS["additionalProperties"](validator, part, value, schema)


def _check_unique(_: Any, required: bool, value: Any, __: Json) -> _Errors:
    """Check `uniqueItems` in linear time. The library compares every pair of objects."""
    if not required or not isinstance(value, list):
        return
    if len({json.dumps(item, sort_keys=True) for item in value}) < len(value):
        yield ValidationError("an item stands twice")


def _check_in_time(keyword: str, *arguments: Any) -> _Errors:
    if time.thread_time() > _deadline.get():
        raise _UncheckableError("takes too long to check")
    yield from _USUAL_CHECKS[keyword](*arguments)


def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or datetime.fromisoformat(value).tzinfo is not None


def _validator_class(check_pattern: Callable[..., _Errors]) -> Any:
    checks: Json = {keyword: partial(_check_in_time, keyword) for keyword in _REPEATING_KEYWORDS}
    checks |= {
        "pattern": check_pattern,
        "patternProperties": _check_pattern_keys,
        "additionalProperties": _check_other_keys,
        "uniqueItems": _check_unique,
    }
    return extend(Draft202012Validator, checks)  # type: ignore[no-untyped-call]


_ExactValidator = _validator_class(_check_pattern)
_LenientValidator = _validator_class(_check_plain_pattern)
_FORMATS = FormatChecker(_CHECKED_FORMATS)
_FORMATS.checks("date-time", raises=ValueError)(_is_date_time)
