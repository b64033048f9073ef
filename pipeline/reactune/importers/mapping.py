"""Rewrites a user's own JSON as a chat record, by the paths in `logs.fields`."""

from collections.abc import Mapping
from typing import Any

from reactune.config.data import FieldName
from reactune.core.json_values import as_text
from reactune.dialects.calls import UNNAMED_PARAMETER
from reactune.dialects.messages import BadRecordError
from reactune.importers.shapes import decode_if_json, make_tool_call
from reactune.importers.shapes.keys import plain_name
from reactune.importers.shapes.roles import SPEAKER_KEYS
from reactune_serve.base.json_values import Json

FieldPaths = Mapping[FieldName, str]
"""The dotted path of each part of a run, such as `{"question": "request.text"}`."""

_RECORD_FIELDS: tuple[FieldName, ...] = ("system", "tools", "question", "outcome", "id", "group")
_MESSAGE_FIELDS: tuple[FieldName, ...] = ("role", "content")
_MAX_LISTED_KEYS = 8


def builds_messages(fields: FieldPaths) -> bool:
    """Return whether the paths describe the conversation itself, and not only facts about it."""
    return bool(fields.keys() & {"messages", "steps", "answer"})


def apply_field_paths(record: Json, fields: FieldPaths) -> Json:
    """Return a copy of the record that has each mapped part under its standard key."""
    mapped = _copy_fields(record, _RECORD_FIELDS, fields)
    if "messages" in fields:
        messages = _read_object_list(record, "messages", fields)
        mapped["messages"] = [_copy_fields(item, _MESSAGE_FIELDS, fields) for item in messages]
    elif builds_messages(fields):
        mapped["messages"] = _build_messages(record, fields)
    return mapped


def apply_roles(value: Any, roles: Mapping[str, str]) -> Any:
    """Return a copy of a record in which each speaker that `logs.roles` names has its role."""
    if isinstance(value, list):
        return [apply_roles(item, roles) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {}
    for key, item in value.items():
        if isinstance(item, str) and plain_name(key) in SPEAKER_KEYS:
            renamed[key] = roles.get(item, item)
        elif key in ("messages", "conversations"):
            renamed[key] = apply_roles(decode_if_json(item), roles)
        else:
            renamed[key] = apply_roles(item, roles)
    return renamed


def list_keys(value: Json) -> str:
    """Return the first few keys of an object, for an error message."""
    return ", ".join(list(value)[:_MAX_LISTED_KEYS])


def _copy_fields(owner: Json, names: tuple[FieldName, ...], fields: FieldPaths) -> Json:
    """Return a copy of `owner` in which each of `names` that has a path is set from that path."""
    copy = dict(owner)
    for name in names:
        if name in fields:
            copy[name] = _follow_path(owner, fields[name])
    return copy


def _build_messages(record: Json, fields: FieldPaths) -> list[Json]:
    """Build chat messages from a question, a list of steps and an answer."""
    question = _read_part(record, "question", fields)
    if question is None:
        raise BadRecordError(_describe_missing(record, "question", fields))
    messages: list[Json] = [{"role": "user", "content": as_text(question)}]
    if "steps" in fields:
        for step in _read_object_list(record, "steps", fields):
            messages += _build_step_messages(step, fields)
    answer = _read_part(record, "answer", fields)
    if answer is not None:
        messages.append({"role": "assistant", "content": as_text(answer)})
    return messages


def _build_step_messages(step: Json, fields: FieldPaths) -> list[Json]:
    tool = _read_part(step, "tool", fields)
    observation = _read_part(step, "observation", fields)
    if tool is None:
        if observation is None:
            return []  # The step is only a closing thought.
        raise BadRecordError(_describe_missing(step, "tool", fields))
    arguments = decode_if_json(_read_part(step, "arguments", fields))
    if arguments is not None and not isinstance(arguments, dict):
        arguments = {UNNAMED_PARAMETER: arguments}
    thought = as_text(_read_part(step, "thought", fields) or "")
    messages: list[Json] = [
        {"role": "assistant", "content": thought, "tool_calls": [make_tool_call(tool, arguments)]}
    ]
    if observation is not None:
        messages.append({"role": "tool", "content": as_text(observation)})
    return messages


def _read_part(owner: Json, name: FieldName, fields: FieldPaths) -> Any:
    """Return a part of a run. One without a path is looked for under its own name."""
    return _follow_path(owner, fields.get(name, name))


def _read_object_list(record: Json, name: FieldName, fields: FieldPaths) -> list[Json]:
    items = decode_if_json(_follow_path(record, fields[name]))
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadRecordError(_describe_missing(record, name, fields, "no list of objects"))
    return items


def _describe_missing(
    owner: Json, name: FieldName, fields: FieldPaths, finding: str = "nothing"
) -> str:
    path = fields.get(name, name)
    return f"logs.fields.{name} finds {finding} at {path}; the keys are {list_keys(owner)}"


def _follow_path(value: Any, path: str) -> Any:
    """Return the value at a dotted path, or None. The path may lead into a string of JSON."""
    if isinstance(value, dict) and path in value:  # A key may itself hold dots.
        return value[path]
    for key in path.split("."):
        value = _read_child(decode_if_json(value), key)
    return value


def _read_child(parent: Any, key: str) -> Any:
    if isinstance(parent, dict):
        return parent.get(key)
    if isinstance(parent, list) and key.removeprefix("-").isdecimal():
        index = int(key)
        if -len(parent) <= index < len(parent):
            return parent[index]
    return None
