"""Reads the tool schemas that a log states, or infers them from its calls."""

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

_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_TYPE_ALIASES = {kind.__name__: name for kind, name in _JSON_TYPES.items()} | {"int": "integer"}
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")
_BOOLEAN_IN_OLD_DRAFTS = ("required", "exclusiveMinimum", "exclusiveMaximum")
_DATA_KEYWORDS = ("default", "enum", "const", "examples")
"""The values of these keywords are data and not schemas, so they are left unchanged."""
_NULLABLE = ("default", "const")


def listed_functions(listed: Any) -> list[Json]:
    """Return a list of tools in any provider's format as objects with the fields of `ToolSpec`."""
    functions = []
    for entry in listed:
        declarations = entry.get("function_declarations") or entry.get("functionDeclarations")
        if not declarations:
            declarations = [entry.get("function") or entry]
        for function in declarations:
            fields = _tool_fields(function)
            if "name" in function or function.get("type", "function") == "function":
                functions.append(fields)
    return functions


def read_tools(listed: Any) -> list[ToolSpec]:
    """Return the tools in a list, or in its JSON text. A bad tool raises `BadRecordError`."""
    try:
        if isinstance(listed, str):
            listed = json.loads(listed)
        tools = [ToolSpec(**function) for function in listed_functions(listed)]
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
    """Return the tools in a JSON or JSONL file. Each record is a tool, or has a `tools` list."""
    tools = []
    for line, record in read_records(path):
        try:
            tools += read_tools(record.get("tools", [record]))
        except (BadRecordError, AttributeError) as error:
            raise InputError(
                f'{path}:{line}: {error}. Write each tool as {{"name": …, "parameters": …}}.'
            ) from None
    return tools


def _tool_fields(function: Json) -> Json:
    fields = {
        key: value for key, value in function.items() if key in ToolSpec.model_fields and value
    }
    for key in _SCHEMA_KEYS:
        if function.get(key):
            return fields | {"parameters": _standardize(function[key])}
    return fields


def _standardize(schema: Any) -> Any:
    """Return a schema in draft 2020-12.

    Providers also accept older drafts, type names in capitals, and Python's type names.
    """
    if isinstance(schema, list):
        return [_standardize(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    # A dataset in columns pads each schema with nulls, for the keys that other schemas have.
    schema = {key: value for key, value in schema.items() if value is not None or key in _NULLABLE}
    standard = dict(schema)
    for keyword, value in schema.items():
        if keyword not in _DATA_KEYWORDS:
            standard[keyword] = _standardize(value)
    if isinstance(schema.get("type"), str):
        name = re.split(r"[\[, ]", schema["type"].lower())[0]
        standard["type"] = _TYPE_ALIASES.get(name, name)
    if isinstance(standard.get("items"), list):
        standard["prefixItems"] = standard.pop("items")
    if isinstance(schema.get("properties"), dict):
        standard["properties"] = _without_boolean_schemas(standard["properties"])
        required = _marked_as_required(schema["properties"])
        if required and "required" not in schema:
            standard["required"] = required
    return {keyword: value for keyword, value in standard.items() if _can_check(keyword, value)}


def _without_boolean_schemas(properties: Json) -> Json:
    """Replace the schema `true`, which allows any value, and drop properties that are `false`."""
    result: Json = {}
    for name, schema in properties.items():
        if schema is True:
            result[name] = {}
        elif schema not in (False, None):
            result[name] = schema
    return result


def _marked_as_required(properties: Json) -> list[str]:
    """Return the properties that have `"required": true`, as older drafts write it."""
    return [
        name
        for name, schema in properties.items()
        if isinstance(schema, dict) and schema.get("required") is True
    ]


def _can_check(keyword: str, value: Any) -> bool:
    if keyword == "pattern" and isinstance(value, str):
        try:
            re.compile(value)
        except re.error:  # Such as \p{L}, which Python lacks.
            return False
    if keyword == "type" and isinstance(value, str):
        return value in ("integer", *_JSON_TYPES.values())
    return not (keyword in _BOOLEAN_IN_OLD_DRAFTS and isinstance(value, bool))


@lru_cache(maxsize=1024)
def _check_schema(schema: str) -> None:
    Draft202012Validator.check_schema(json.loads(schema))


class SchemaGuesser:
    """Infers each tool's schema from all of a log's calls, so that its runs share one prompt."""

    def __init__(self) -> None:
        self._types: dict[str, dict[str, set[str]]] = {}
        """The JSON types that occurred, by tool and parameter."""
        self._required: dict[str, set[str]] = {}
        """The parameters that every call had, by tool."""

    def add(self, calls: Iterable[Call]) -> None:
        """Learn from some calls. A failed call is ignored: its tool or arguments may not exist."""
        for call in calls:
            if call.failed:
                continue
            types = self._types.setdefault(call.tool, {})
            for name, value in call.arguments.items():
                types.setdefault(name, set()).add(_JSON_TYPES[type(value)])
            self._narrow_required(call.tool, set(call.arguments))

    def merge(self, other: "SchemaGuesser") -> None:
        """Add what another guesser has learnt, such as one in a worker process."""
        for tool, other_types in other._types.items():
            types = self._types.setdefault(tool, {})
            for name, type_names in other_types.items():
                types.setdefault(name, set()).update(type_names)
            self._narrow_required(tool, other._required[tool])

    def tools(self) -> list[ToolSpec]:
        """Return the inferred tools, sorted by name."""
        return [
            ToolSpec(name=name, parameters=self._schema(name), inferred=True)
            for name in sorted(self._types)
        ]

    def _narrow_required(self, tool: str, names: set[str]) -> None:
        self._required[tool] = self._required.get(tool, names) & names

    def _schema(self, tool: str) -> Json:
        properties = {}
        for name, type_names in self._types[tool].items():
            types = sorted(type_names)
            properties[name] = {"type": types[0] if len(types) == 1 else types}
        required = [name for name in properties if name in self._required[tool]]
        return {"type": "object", "properties": properties, "required": required}
