"""Tool schemas of a log: those that it states, else those that its calls imply."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from pydantic import ValidationError

from reactune.core.trajectory import Call, ToolSpec
from reactune.dialects.messages import BadRecordError
from reactune.store.records import read_records
from reactune_serve.base.errors import InputError, first_problem
from reactune_serve.base.json_values import Json

_TYPES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_ALIASES = {kind.__name__: name for kind, name in _TYPES.items()} | {"int": "integer"}
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")
_ONCE_BOOLEAN = ("required", "exclusiveMinimum", "exclusiveMaximum")
_DATA = ("default", "enum", "const", "examples")


def listed_functions(listed: Any) -> list[Json]:
    """Tools in any provider's wrapping, as objects with `name` and `parameters`."""
    functions = []
    for entry in listed:
        declared = entry.get("function_declarations") or entry.get("functionDeclarations")
        for function in declared or [entry.get("function") or entry]:
            schema = next(filter(None, map(function.get, _SCHEMA_KEYS)), None)
            kept = {k: v for k, v in function.items() if k in ToolSpec.model_fields and v}
            if "name" in function or function.get("type", "function") == "function":
                functions.append(kept | ({"parameters": _standard(schema)} if schema else {}))
    return functions


def read_tools(listed: Any) -> list[ToolSpec]:
    try:
        functions = listed_functions(json.loads(listed) if isinstance(listed, str) else listed)
        tools = [ToolSpec(**function) for function in functions]
        for tool in tools:
            _check_schema(json.dumps(tool.parameters))
    except ValidationError as error:
        raise BadRecordError(f"a tool is wrong at {first_problem(error)}") from None
    except SchemaError as error:
        raise BadRecordError(f"a tool's parameters are no JSON Schema: {error.message}") from None
    except (TypeError, AttributeError, ValueError, RecursionError):
        raise BadRecordError('"tools" is not a list of objects with a "name"') from None
    return tools


def read_tools_file(path: Path) -> list[ToolSpec]:
    tools = []
    for line, record in read_records(path):
        try:
            tools += read_tools(record.get("tools", [record]))
        except (BadRecordError, AttributeError) as error:
            raise InputError(
                f'{path}:{line}: {error}. Write each tool as {{"name": …, "parameters": …}}.'
            ) from None
    return tools


def _standard(schema: Any) -> Any:
    """Providers accept older drafts, types in capitals and Python's names for them."""
    if isinstance(schema, list):
        return [_standard(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    fixed = {key: item if key in _DATA else _standard(item) for key, item in schema.items()}
    if isinstance(kind := schema.get("type"), str):
        name = re.split(r"[\[, ]", kind.lower())[0]
        fixed["type"] = _ALIASES.get(name, name)
    if isinstance(fixed.get("items"), list):
        fixed["prefixItems"] = fixed.pop("items")
    if isinstance(listed := fixed.get("properties"), dict):  # `true` allows any value.
        fixed["properties"] = {
            k: {} if v is True else v for k, v in listed.items() if v is not False
        }
    if isinstance(named := schema.get("properties"), dict) and "required" not in schema:
        marked = [k for k, v in named.items() if isinstance(v, dict) and v.get("required") is True]
        fixed |= {"required": marked} if marked else {}
    return {key: item for key, item in fixed.items() if _can_check(key, item)}


def _can_check(keyword: str, value: Any) -> bool:
    if keyword == "pattern" and isinstance(value, str):
        try:
            re.compile(value)
        except re.error:  # Such as \p{L}, which Python lacks.
            return False
    if keyword == "type" and isinstance(value, str):
        return value in ("integer", *_TYPES.values())
    return not (keyword in _ONCE_BOOLEAN and isinstance(value, bool))


@lru_cache(maxsize=1024)
def _check_schema(schema: str) -> None:
    Draft202012Validator.check_schema(json.loads(schema))


class SchemaGuesser:
    """Infers each tool's schema from all of a log's calls, so that its runs share one prompt."""

    def __init__(self) -> None:
        self._types: dict[str, dict[str, set[str]]] = {}
        self._always: dict[str, set[str]] = {}

    def add(self, calls: Iterable[Call]) -> None:
        for call in calls:
            if call.failed:  # Its tool or its arguments may be made up.
                continue
            types = self._types.setdefault(call.tool, {})
            for name, value in call.arguments.items():
                types.setdefault(name, set()).add(_TYPES[type(value)])
            self._always.setdefault(call.tool, set(call.arguments)).intersection_update(
                call.arguments
            )

    def merge(self, other: "SchemaGuesser") -> None:
        for tool, theirs in other._types.items():
            types = self._types.setdefault(tool, {})
            for name, seen in theirs.items():
                types.setdefault(name, set()).update(seen)
            self._always[tool] = self._always.get(tool, other._always[tool]) & other._always[tool]

    def tools(self) -> list[ToolSpec]:
        return [
            ToolSpec(name=name, parameters=self._schema(name), inferred=True)
            for name in sorted(self._types)
        ]

    def _schema(self, tool: str) -> Json:
        properties = {
            name: {"type": min(seen) if len(seen) == 1 else sorted(seen)}
            for name, seen in self._types[tool].items()
        }
        required = [name for name in properties if name in self._always[tool]]
        return {"type": "object", "properties": properties, "required": required}
