"""Reads calls that a model wrote as XML, with one tag for the tool and one for each argument.

    <function=search><parameter=query>tin</parameter></function>
    <invoke name="search"><parameter name="query">tin</parameter></invoke>

The values are not escaped, so an XML parser cannot read them.
"""

import re
from contextlib import suppress
from typing import Any

from reactune.core.trajectory import Call, ToolSpec
from reactune.dialects.base import MalformedError, Tools
from reactune.dialects.calls import checked_call, find_tool
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune_serve.base.json_values import Json

CALL_AS_TEXT = "A tool call came back as text."

_NAME = r"(?:=| name=)\"?(?P<name>[\w.-]{1,128})\"?>"
_CALL = re.compile(rf"<(?P<tag>function|invoke){_NAME}")
_PARAMETER = re.compile(rf"\s*<parameter{_NAME}")
_PARAMETER_END = "</parameter>"
_OPENING = re.compile(rf"(?:<(?:tool_call|function_calls)>\s*)?<(?:function|invoke){_NAME}")


def starts_with_xml_call(text: str) -> bool:
    """Return whether the text starts with such a call, or with a tag around it."""
    return bool(_OPENING.match(text))


def read_xml_calls(text: str, tools: Tools) -> list[Call]:
    """Return the calls in the text, or raise `MalformedError`."""
    calls = []
    position = 0
    while opening := _CALL.search(text, position):
        tool = find_tool(opening["name"], tools)
        arguments, position = _read_arguments(text, opening.end(), tool)
        rest = text[position : position + 64].lstrip()
        if not rest:
            raise MalformedError("incomplete", "The call's tag is not closed.")
        if not rest.startswith(f"</{opening['tag']}>"):
            raise MalformedError("no_action", CALL_AS_TEXT)
        calls.append(checked_call(tool, arguments))
    return calls


def _read_arguments(text: str, position: int, tool: ToolSpec) -> tuple[Json, int]:
    arguments: Json = {}
    while parameter := _PARAMETER.match(text, position):
        end = text.find(_PARAMETER_END, parameter.end())
        if end < 0:
            raise MalformedError("incomplete", "An argument's tag is not closed.")
        # A value may stand on lines of its own. Any other white space is part of it.
        value = text[parameter.end() : end].removeprefix("\n").removesuffix("\n")
        arguments[parameter["name"]] = _typed(value, parameter["name"], tool)
        position = end + len(_PARAMETER_END)
    return arguments, position


def _typed(value: str, name: str, tool: ToolSpec) -> Any:
    """Return a value as JSON if the tool's schema says that it is not text."""
    schema = tool.parameters.get("properties", {}).get(name)
    if isinstance(schema, dict) and "string" not in schema.get("type", "string"):
        with suppress(ValueSyntaxError):
            parsed, end = read_value(value)
            if not value[end:].strip():
                return parsed
    return value
