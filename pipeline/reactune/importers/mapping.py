"""Rewrites a user's own JSON as a chat record, by the paths in `logs.fields`."""

from collections.abc import Mapping
from typing import Any

from reactune.config.data import FieldName
from reactune.core.json_values import as_text
from reactune.dialects.calls import UNNAMED_PARAMETER
from reactune.dialects.messages import BadRecordError
from reactune.importers.shapes import tool_call, unwrapped
from reactune_serve.base.json_values import Json

Fields = Mapping[FieldName, str]

_OF_THE_RECORD: tuple[FieldName, ...] = ("system", "tools", "question", "outcome", "id", "group")


def builds_messages(fields: Fields) -> bool:
    return bool(fields.keys() & {"messages", "steps", "answer"})


def remap(record: Json, fields: Fields) -> Json:
    mapped = {name: _at(record, fields[name]) for name in _OF_THE_RECORD if name in fields}
    if "messages" in fields:
        listed = _list_at(record, "messages", fields)
        mapped["messages"] = [
            item | {key: _at(item, fields[key]) for key in ("role", "content") if key in fields}
            for item in listed
        ]
    elif builds_messages(fields):
        mapped["messages"] = _from_steps(record, fields)
    return record | mapped


def _from_steps(record: Json, fields: Fields) -> list[Json]:
    def part(owner: Json, name: FieldName) -> Any:
        return _at(owner, fields.get(name, name))

    if (question := part(record, "question")) is None:
        raise BadRecordError(_missing(record, "question", fields))
    messages: list[Json] = [{"role": "user", "content": as_text(question)}]
    for step in _list_at(record, "steps", fields) if "steps" in fields else ():
        if (tool := part(step, "tool")) is None:
            if part(step, "observation") is None:
                continue  # A closing thought.
            raise BadRecordError(_missing(step, "tool", fields))
        given = unwrapped(part(step, "arguments"))
        arguments = (
            given if given is None or isinstance(given, dict) else {UNNAMED_PARAMETER: given}
        )
        said: Json = {"role": "assistant", "content": as_text(part(step, "thought") or "")}
        messages.append(said | {"tool_calls": [tool_call(tool, arguments)]})
        if (result := part(step, "observation")) is not None:
            messages.append({"role": "tool", "content": as_text(result)})
    if (answer := part(record, "answer")) is not None:
        messages.append({"role": "assistant", "content": as_text(answer)})
    return messages


def _list_at(record: Json, name: FieldName, fields: Fields) -> list[Json]:
    listed = unwrapped(_at(record, fields[name]))
    if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
        raise BadRecordError(_missing(record, name, fields, "no list of objects"))
    return listed


def _missing(owner: Json, name: FieldName, fields: Fields, what: str = "nothing") -> str:
    keys = ", ".join(list(owner)[:8])
    return f"logs.fields.{name} finds {what} at {fields.get(name, name)}; the keys are {keys}"


def _at(value: Any, path: str) -> Any:
    if isinstance(value, dict) and path in value:
        return value[path]
    for key in path.split("."):
        value = unwrapped(value)
        if isinstance(value, list) and key.removeprefix("-").isdecimal():
            value = value[int(key)] if -len(value) <= int(key) < len(value) else None
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value
