"""Turns a tool's name and input, as a model wrote them, into a validated call."""

from functools import lru_cache
from typing import Any

from reactune.core.json_values import dump
from reactune.core.trajectory import Call, ToolSpec
from reactune.dialects.base import MalformedError, Tools
from reactune.dialects.validation import schema_violation
from reactune.dialects.values import ValueSyntaxError, read_value

UNNAMED_PARAMETER = "input"
"""The parameter name for a plain input, when a log has no schema that names it."""

_WORDS_FOR_NONE = {"", "none", "null", "n/a", "na", "no action", "nothing", "无"}
_MAX_QUOTED_NAME = 80


def find_tool(name: str, tools: Tools) -> ToolSpec:
    """Return the tool with this name, or raise `MalformedError`.

    Letter case matters only if two tools differ in nothing else. If `tools` is None, any name is
    accepted.
    """
    candidates = [tool for tool in tools or () if tool.name.lower() == name.lower()]
    for tool in candidates:
        if tool.name == name or len(candidates) == 1:
            return tool
    without_remark = name.lower().partition(" (")[0].strip(" .")
    if without_remark in _WORDS_FOR_NONE:
        raise MalformedError("no_action", "The reply named no tool and gave no answer.")
    if tools is None:
        return _tool_without_schema(name)
    names = ", ".join(tool.name for tool in tools) or "none"
    raise MalformedError(
        "unknown_tool", f"There is no tool {name[:_MAX_QUOTED_NAME]!r}. The tools are: {names}."
    )


@lru_cache(maxsize=256)
def _tool_without_schema(name: str) -> ToolSpec:
    return ToolSpec(name=name, parameters={}, inferred=True)


def sole_parameter(tool: ToolSpec) -> str | None:
    """Return the parameter that a plain input fills: the only one, or the only required one."""
    if not tool.parameters:
        return UNNAMED_PARAMETER
    for names in (list(tool.parameters.get("properties", {})), tool.parameters.get("required", [])):
        if len(names) == 1:
            return str(names[0])
    return None


def read_json(text: str, start: int = 0) -> tuple[Any, int]:
    """Return the JSON value at `start` and the index after it, or raise `MalformedError`."""
    try:
        return read_value(text, start)
    except ValueSyntaxError as error:
        if error.unterminated:
            raise MalformedError("incomplete", f"The input was cut off: {error}.") from None
        raise MalformedError("invalid_arguments", f"The input is not JSON: {error}.") from None


def call_from_text(tool: ToolSpec, text: str) -> Call:
    """Return the call for a plain-text input. It is read as JSON only if it is invalid as text."""
    parameter = sole_parameter(tool)
    if not text or (parameter is None and text.lower() in _WORDS_FOR_NONE):
        return checked_call(tool, {})
    if parameter is None or schema_violation(tool.parameters, {parameter: text}) is None:
        return checked_call(tool, text)
    try:
        value, end = read_json(text)
    except MalformedError:
        if text[0] in "[{":
            raise
        return checked_call(tool, text)
    if text[end:].strip():  # Only the start of the text is JSON.
        return checked_call(tool, text)
    return checked_call(tool, value)


def checked_call(tool: ToolSpec, value: Any) -> Call:
    """Return the call for an object of arguments, or for the value of the sole parameter.

    Arguments that break the tool's schema raise `MalformedError`.
    """
    parameter = sole_parameter(tool)
    if value is None or (value == "" and parameter is None):
        value = {}
    if not isinstance(value, dict):
        if parameter is None:
            shape = dump(dict.fromkeys(tool.parameters.get("properties", {}), "..."))
            raise MalformedError("invalid_arguments", f"{tool.name} takes a JSON object: {shape}.")
        value = {parameter: value}
    if problem := schema_violation(tool.parameters, value):
        raise MalformedError("invalid_arguments", f"Wrong arguments for {tool.name}: {problem}.")
    return Call(tool=tool.name, arguments=value)
