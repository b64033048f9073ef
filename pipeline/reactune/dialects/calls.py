"""Turns a tool's name and input, as a model wrote them, into a checked call."""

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

from reactune.core.json_values import dump
from reactune.core.trajectory import Call, ToolSpec
from reactune.dialects.base import MalformedError, Tools
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune_serve.base.json_values import Json

UNNAMED_PARAMETER = "input"
"""The name given to a bare input when a log has no schema to name it."""

_REPEATED_GROUP = re.compile(r"\)[*+{]")
_PLAIN_KEYS = {"type", "properties", "required", "additionalProperties", "description", "title"}
_NO_TOOL = {"", "none", "null", "n/a", "na", "no action", "nothing", "无"}


def find_tool(name: str, tools: Tools) -> ToolSpec:
    alike = [tool for tool in tools or () if tool.name.lower() == name.lower()]
    for tool in alike:
        if tool.name == name or len(alike) == 1:
            return tool
    if name.lower().partition(" (")[0].strip(" .") in _NO_TOOL:
        raise MalformedError("no_action", "The reply named no tool and gave no answer.")
    if tools is None:
        return _unlisted(name)
    names = ", ".join(tool.name for tool in tools) or "none"
    raise MalformedError("unknown_tool", f"There is no tool {name[:80]!r}. The tools are: {names}.")


@lru_cache(maxsize=256)
def _unlisted(name: str) -> ToolSpec:
    return ToolSpec(name=name, parameters={}, inferred=True)


def sole_parameter(tool: ToolSpec) -> str | None:
    """The parameter that a bare input fills: the only one, or the only required one."""
    if not tool.parameters:
        return UNNAMED_PARAMETER
    for names in (list(tool.parameters.get("properties", {})), tool.parameters.get("required", [])):
        if len(names) == 1:
            return str(names[0])
    return None


def read_json(text: str, start: int = 0) -> tuple[Any, int]:
    try:
        return read_value(text, start)
    except ValueSyntaxError as error:
        if error.unterminated:
            raise MalformedError("incomplete", f"The input was cut off: {error}.") from None
        raise MalformedError("invalid_arguments", f"The input is not JSON: {error}.") from None


def call_from_text(tool: ToolSpec, text: str) -> Call:
    """A call whose input is bare text, which is read as JSON only if the tool takes no text."""
    name = sole_parameter(tool)
    if not text or (name is None and text.lower() in _NO_TOOL):
        return checked_call(tool, {})
    if name is None or _problem(tool, {name: text}) is None:
        return checked_call(tool, text)
    try:
        value, end = read_json(text)
    except MalformedError:
        if text[0] in "[{":
            raise
        return checked_call(tool, text)
    return checked_call(tool, text if text[end:].strip() else value)


def checked_call(tool: ToolSpec, value: Any) -> Call:
    """A call whose input is an object of arguments, or the value of the sole parameter."""
    name = sole_parameter(tool)
    if value is None or (value == "" and name is None):
        value = {}
    if not isinstance(value, dict):
        if name is None:
            shape = dump(dict.fromkeys(tool.parameters.get("properties", {}), "..."))
            raise MalformedError("invalid_arguments", f"{tool.name} takes a JSON object: {shape}.")
        value = {name: value}
    if problem := _problem(tool, value):
        raise MalformedError("invalid_arguments", f"Wrong arguments for {tool.name}: {problem}.")
    return Call(tool=tool.name, arguments=value)


def _problem(tool: ToolSpec, arguments: Json) -> str | None:
    if _plainly_fits(tool.parameters, arguments):
        return None
    try:
        error = best_match(_validator(json.dumps(tool.parameters)).iter_errors(arguments))
    except Unresolvable as unresolved:
        return f"its schema refers to {unresolved.ref}, which is not part of it"
    except RecursionError:
        return "its schema refers to itself without end"
    if error is None:
        return None
    where = ".".join(map(str, error.absolute_path))
    return f"{where}: {error.message[:200]}" if where else error.message[:200]


def _plainly_fits(schema: Json, arguments: Json) -> bool:
    """Most calls are text for parameters that take any, which needs no validator to see."""
    if not schema.keys() <= _PLAIN_KEYS or schema.get("type", "object") != "object":
        return False
    properties = schema.get("properties", {})
    for name, value in arguments.items() if schema else ():
        wanted = properties.get(name)
        is_text = isinstance(wanted, dict) and wanted.get("type") == "string"
        if not (is_text and isinstance(value, str) and wanted.keys() <= _PLAIN_KEYS):
            return False
    return all(name in arguments for name in schema.get("required", ()))


def _pattern(_: Any, pattern: str, value: Any, __: Json) -> Iterator[ValidationError]:
    """A repeated group can take exponential time, so such a pattern goes unchecked."""
    checkable = isinstance(value, str) and not _REPEATED_GROUP.search(pattern)
    if checkable and not re.search(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _unique(_: Any, wanted: bool, value: Any, __: Json) -> Iterator[ValidationError]:
    """The library compares every two objects."""
    items = value if wanted and isinstance(value, list) else []
    if len({json.dumps(item, sort_keys=True) for item in items}) < len(items):
        yield ValidationError("an item stands twice")


_Validator = extend(Draft202012Validator, {"pattern": _pattern, "uniqueItems": _unique})  # type: ignore[no-untyped-call]


@lru_cache(maxsize=1024)
def _validator(schema: str) -> Any:
    # An empty registry: a `$ref` in a log must never make us fetch anything.
    return _Validator(json.loads(schema), registry=Registry())
