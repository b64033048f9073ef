"""Tool schemas of a log: those that it states, else those that its calls imply."""

import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from pydantic import ValidationError

from reactune.importers.messages import BadRecordError
from reactune.store.records import first_problem, read_records
from reactune.trajectory import Call, Json, ToolSpec
from reactune_serve.errors import InputError

_TYPES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def read_tools(listed: Any) -> list[ToolSpec]:
    """Read a list of tools, bare or in OpenAI's `{"function": …}` wrapping."""
    try:
        listed = json.loads(listed) if isinstance(listed, str) else listed
        functions = [entry.get("function", entry) for entry in listed]
        known = ToolSpec.model_fields
        tools = [ToolSpec(**{k: v for k, v in f.items() if k in known and v}) for f in functions]
        for tool in tools:
            _check_schema(json.dumps(tool.parameters))
    except ValidationError as error:
        raise BadRecordError(f"a tool is wrong at {first_problem(error)}") from None
    except SchemaError as error:
        raise BadRecordError(f"a tool's parameters are no JSON Schema: {error.message}") from None
    except (TypeError, AttributeError, ValueError):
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


@lru_cache(maxsize=1024)
def _check_schema(schema: str) -> None:
    Draft202012Validator.check_schema(json.loads(schema))


class SchemaGuesser:
    """Infers each tool's schema from all of a file's calls, so that its runs share one prompt."""

    def __init__(self) -> None:
        self._types: dict[str, dict[str, set[str]]] = {}
        self._always: dict[str, set[str]] = {}

    def add(self, calls: Iterable[Call]) -> None:
        for call in calls:
            types = self._types.setdefault(call.tool, {})
            for name, value in call.arguments.items():
                types.setdefault(name, set()).add(_TYPES[type(value)])
            self._always.setdefault(call.tool, set(call.arguments)).intersection_update(
                call.arguments
            )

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
