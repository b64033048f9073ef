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

_NAME = r"^[ \t]{0,8}(?:[-*>]|\(?\d{1,3}[.)])?[ \t]{0,4}(?P<name>[\w.-]{1,128})"
_SIGNATURE = re.compile(
    rf"{_NAME}\((?P<signature>[^\n]{{0,2000}}?)\)(?: -> [^\n]{{1,200}}?)? - (?P<text>.*)", re.M
)
_DESCRIBED = re.compile(rf"{_NAME}(?: -|[:：]) ?(?P<text>.*)", re.M)
_BRACKETED = re.compile(rf"{_NAME}\[(?P<input>[\w ]{{0,64}})\][,:： ]+(?P<text>.+)", re.M)
_LONGEST_SCHEMA, _MAX_SCHEMAS = 32_000, 256
_CHOICES = re.compile(r"one of:? \[([^\]\n]{1,4000})\]|\"Final Answer\" or ([^\n]{1,4000})")
_SCHEMAS = re.compile(r"(?:, args|paramDescription ?|Arguments)[:：] ?(?=[{\[])")
_OBJECT = re.compile(r"\{\s*[\"'](?:name|type|description)[\"']\s*:")
_TYPES = {
    **dict.fromkeys(("str", "string"), "string"),
    **dict.fromkeys(("int", "integer", "long"), "integer"),
    **dict.fromkeys(("float", "double", "number"), "number"),
    **dict.fromkeys(("bool", "boolean"), "boolean"),
    **dict.fromkeys(("list", "array"), "array"),
    **dict.fromkeys(("dict", "map", "object"), "object"),
}
_INJECTED = ("callbacks", "config", "run_manager", "self")


@lru_cache(maxsize=256)
def listed_tools(prompt: str) -> tuple[ToolSpec, ...]:
    """A tool that is listed without its arguments gets an empty schema, which takes any."""
    found: dict[str, ToolSpec] = {}
    for entry in (*_objects(prompt), *_lines(prompt)):
        with suppress(BadRecordError):
            (tool,) = read_tools([entry])
            if not entry.get("function", entry).get("parameters"):
                tool.parameters, tool.inferred = {}, True
            if tool.name.lower() not in ("finish", FINISH.name.lower()):
                found.setdefault(tool.name, tool)
    return tuple(found.values())


def _objects(prompt: str) -> Iterator[Json]:
    at = 0
    while start := _OBJECT.search(prompt, at):
        try:
            value, at = read_value(prompt, start.start())
        except ValueSyntaxError as error:
            at = max(error.position, start.end())
            continue
        function = value.get("function", value)
        if isinstance(function, dict) and isinstance(function.get("parameters"), dict):
            yield function


def _lines(prompt: str) -> Iterator[Json]:
    named = {
        name.strip(" \"'`.")
        for match in _CHOICES.finditer(prompt)
        for name in (match[1] or match[2]).split(",")
    }
    lines = [m for kind in (_SIGNATURE, _DESCRIBED, _BRACKETED) for m in kind.finditer(prompt)]
    lines.sort(key=lambda line: line.start())
    starts = [line.start() for line in lines if line["name"] in named] + [len(prompt)]
    schemas = 0
    for line in lines:
        parts, text = line.groupdict(), line["text"]
        parameters = _from_signature(parts["signature"]) if "signature" in parts else None
        if "input" in parts and line["name"] != "Tool":
            names = [parts["input"]] if re.fullmatch(r"\w+", parts["input"]) else []
            parameters = _object({name: {"type": "string"} for name in names}, names)
        # A docstring of several lines pushes the schema down, but never past the next tool.
        end = starts[bisect(starts, line.start())] if line["name"] in named else line.end()
        marker = _SCHEMAS.search(prompt, line.start("text"), max(end, line.end()))
        if marker and (schemas := schemas + 1) <= _MAX_SCHEMAS:
            with suppress(ValueSyntaxError, TypeError, KeyError, AttributeError):
                parameters = _from_schemas(
                    prompt[marker.end() : marker.end() + _LONGEST_SCHEMA], parameters
                )
                text = prompt[line.start("text") : marker.start()]
        if line["name"] in named if named else parameters:
            yield {"name": line["name"], "description": text.strip(), "parameters": parameters}


def _from_schemas(text: str, signature: Json | None) -> Json:
    value, end = read_value(text)
    if isinstance(value, list):
        properties = {
            item["name"]: _typed(item.get("type")) | {"description": item.get("description", "")}
            for item in value
        }
        return _object(properties, [item["name"] for item in value if item.get("required", True)])
    optional = re.match(r" Optional: ([\w, ]+)", text[end : end + 2000])
    free = re.split(r",? ", optional[1]) if optional else []
    needed = [name for name, schema in value.items() if "default" not in schema]
    required = signature["required"] if signature else needed
    return _object(value, [name for name in required if name in value and name not in free])


def _from_signature(signature: str) -> Json | None:
    try:
        (function,) = ast.parse(f"def _({signature}): ...").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    assert isinstance(function, ast.FunctionDef)
    given = function.args.args
    if function.args.vararg and not given:
        return None
    required = [arg.arg for arg in given[: len(given) - len(function.args.defaults)]]
    properties = {
        arg.arg: _typed(arg.annotation and ast.unparse(arg.annotation))
        for arg in (*given, *function.args.kwonlyargs)
        if arg.arg not in _INJECTED
    }
    return _object(properties, [name for name in required if name in properties])


def _typed(name: Any) -> Json:
    written = str(name).strip("'\"").lower()
    kind = None if "|" in written else _TYPES.get(re.split(r"[\[<]", written)[0])
    return {"type": kind} if kind else {}


def _object(properties: Json, required: list[str]) -> Json:
    return {"type": "object", "properties": properties, "required": required}
