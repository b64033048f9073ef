"""Finds the tools that a prompt lists as text."""

import ast
import re
from bisect import bisect
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from reactune.core.trajectory import ToolSpec
from reactune.dialects.json_object import FINISH
from reactune.dialects.messages import BadRecordError
from reactune.dialects.schemas import read_tools
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune_serve.base.json_values import Json

_MAX_SCHEMAS = 256
_MAX_SCHEMA_LENGTH = 32_000
_MAX_OPTIONAL_LIST_LENGTH = 2000

_NAME = r"^[ \t]{0,8}(?:[-*>]|\(?\d{1,3}[.)])?[ \t]{0,4}(?P<name>[\w.-]{1,128})"
# search(query: str) -> str - Finds pages.
_SIGNATURE_LINE = re.compile(
    rf"{_NAME}\((?P<signature>[^\n]{{0,2000}}?)\)(?: -> [^\n]{{1,200}}?)? - (?P<text>.*)", re.M
)
# search: Finds pages.
_DESCRIPTION_LINE = re.compile(rf"{_NAME}(?: -|[:：]) ?(?P<text>.*)", re.M)
# Search[query]: Finds pages.
_BRACKET_LINE = re.compile(rf"{_NAME}\[(?P<input>[\w ]{{0,64}})\][,:： ]+(?P<text>.+)", re.M)
_TOOL_LINES = (_SIGNATURE_LINE, _DESCRIPTION_LINE, _BRACKET_LINE)

_ALLOWED_NAMES = re.compile(r"one of:? \[([^\]\n]{1,4000})\]|\"Final Answer\" or ([^\n]{1,4000})")
_SCHEMA_MARKER = re.compile(r"(?:, args|paramDescription ?|Arguments)[:：] ?(?=[{\[])")
_TOOL_OBJECT_START = re.compile(r"\{\s*[\"'](?:name|type|description)[\"']\s*:")
_JSON_TYPES = {
    **dict.fromkeys(("str", "string"), "string"),
    **dict.fromkeys(("int", "integer", "long"), "integer"),
    **dict.fromkeys(("float", "double", "number"), "number"),
    **dict.fromkeys(("bool", "boolean"), "boolean"),
    **dict.fromkeys(("list", "array"), "array"),
    **dict.fromkeys(("dict", "map", "object"), "object"),
}
_FRAMEWORK_PARAMETERS = ("callbacks", "config", "run_manager", "self")
"""The framework fills these parameters, so the model does not."""


@lru_cache(maxsize=256)
def listed_tools(prompt: str) -> tuple[ToolSpec, ...]:
    """Return the tools that a prompt lists, except one that only gives the answer.

    A tool that is listed without its parameters gets an empty schema, which accepts anything.
    """
    tools: dict[str, ToolSpec] = {}
    for entry in (*_tools_in_objects(prompt), *_tools_in_lines(prompt)):
        with suppress(BadRecordError):
            (tool,) = read_tools([entry])
            if not entry.get("function", entry).get("parameters"):
                tool.parameters = {}
                tool.inferred = True
            if tool.name.lower() not in ("finish", FINISH.name.lower()):
                tools.setdefault(tool.name, tool)
    return tuple(tools.values())


def _tools_in_objects(prompt: str) -> Iterator[Json]:
    """Yield the tools that are written as JSON objects."""
    position = 0
    while start := _TOOL_OBJECT_START.search(prompt, position):
        try:
            value, position = read_value(prompt, start.start())
        except ValueSyntaxError as error:
            position = max(error.position, start.end())
            continue
        function = value.get("function", value)
        if isinstance(function, dict) and isinstance(function.get("parameters"), dict):
            yield function


def _tools_in_lines(prompt: str) -> Iterator[Json]:
    """Yield the tools that are written as lines of text.

    If the prompt lists the allowed names, only those are tools. If it does not, a line is a tool
    only if it shows parameters.
    """
    allowed_names = _allowed_names(prompt)
    lines = [line for pattern in _TOOL_LINES for line in pattern.finditer(prompt)]
    lines.sort(key=lambda line: line.start())
    tool_starts = [line.start() for line in lines if line["name"] in allowed_names]
    tool_starts.append(len(prompt))
    schema_count = 0
    for line in lines:
        name, description = line["name"], line["text"]
        parameters = _parameters_in_line(line)
        end = line.end()
        if name in allowed_names:
            # A docstring of several lines pushes the schema down, but never past the next tool.
            next_tool_start = tool_starts[bisect(tool_starts, line.start())]
            end = max(end, next_tool_start)
        marker = _SCHEMA_MARKER.search(prompt, line.start("text"), end)
        if marker and schema_count < _MAX_SCHEMAS:
            schema_count += 1
            schema_text = prompt[marker.end() : marker.end() + _MAX_SCHEMA_LENGTH]
            with suppress(ValueSyntaxError, TypeError, KeyError, AttributeError):
                parameters = _parameters_from_json(schema_text, parameters)
                description = prompt[line.start("text") : marker.start()]
        if name in allowed_names or (parameters and not allowed_names):
            yield {"name": name, "description": description.strip(), "parameters": parameters}


def _allowed_names(prompt: str) -> set[str]:
    """Return the tool names in a sentence such as `should be one of [search, calculator]`."""
    names: set[str] = set()
    for match in _ALLOWED_NAMES.finditer(prompt):
        name_list = match[1] or match[2]
        names.update(name.strip(" \"'`.") for name in name_list.split(","))
    return names


def _parameters_in_line(line: re.Match[str]) -> Json | None:
    if line.re is _SIGNATURE_LINE:
        return _parameters_from_signature(line["signature"])
    if line.re is not _BRACKET_LINE or line["name"] == "Tool":  # `Tool[input]` shows the format.
        return None
    parameter = line["input"]
    if re.fullmatch(r"\w+", parameter):
        return _object_schema({parameter: {"type": "string"}}, [parameter])
    return _object_schema({}, [])


def _parameters_from_json(text: str, signature: Json | None) -> Json:
    """Return the schema for a list of parameters, or for an object of schemas by name."""
    value, end = read_value(text)
    if isinstance(value, list):
        properties = {}
        for item in value:
            description = item.get("description", "")
            properties[item["name"]] = _type_schema(item.get("type")) | {"description": description}
        required = [item["name"] for item in value if item.get("required", True)]
        return _object_schema(properties, required)
    optional = []
    if match := re.match(r" Optional: ([\w, ]+)", text[end : end + _MAX_OPTIONAL_LIST_LENGTH]):
        optional = re.split(r",? ", match[1])
    required = [name for name, schema in value.items() if "default" not in schema]
    if signature:
        required = [name for name in signature["required"] if name in value]
    return _object_schema(value, [name for name in required if name not in optional])


def _parameters_from_signature(signature: str) -> Json | None:
    try:
        (function,) = ast.parse(f"def _({signature}): ...").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    assert isinstance(function, ast.FunctionDef)
    positional = function.args.args
    if function.args.vararg and not positional:
        return None
    properties: Json = {}
    for parameter in (*positional, *function.args.kwonlyargs):
        if parameter.arg in _FRAMEWORK_PARAMETERS:
            continue
        properties[parameter.arg] = {}
        if parameter.annotation:
            properties[parameter.arg] = _type_schema(ast.unparse(parameter.annotation))
    without_default = positional[: len(positional) - len(function.args.defaults)]
    required = [parameter.arg for parameter in without_default if parameter.arg in properties]
    return _object_schema(properties, required)


def _type_schema(type_name: Any) -> Json:
    """Return the schema for a Python or Java type name. A union or unknown type allows anything."""
    name = str(type_name).strip("'\"").lower()
    outer_type = re.split(r"[\[<]", name)[0]
    if "|" in name or outer_type not in _JSON_TYPES:
        return {}
    return {"type": _JSON_TYPES[outer_type]}


def _object_schema(properties: Json, required: list[str]) -> Json:
    return {"type": "object", "properties": properties, "required": required}
