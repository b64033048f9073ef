"""Reads a call or a result by its structure: a call is a tool's name beside its arguments."""

from typing import Any

from reactune.core.json_values import as_text
from reactune.dialects.calls import UNNAMED_PARAMETER
from reactune.importers.shapes.common import decode_if_json, extract_text, make_tool_call
from reactune.importers.shapes.keys import pick, pick_text, plain_fields
from reactune_serve.base.json_values import Json

_NAME_KEYS = ("toolname", "functionname", "apiname", "tool", "function", "name", "action")
_ARGUMENT_KEYS = (
    *("arguments", "args", "input", "parameters", "params", "kwargs"),
    *("toolinput", "toolargs", "toolarguments", "toolkwargs", "actioninput"),
)
_ID_KEYS = ("toolcallid", "tooluseid", "callid", "toolid", "sourcecallid", "id")
_RESULT_KEYS = (
    *("result", "results", "response", "output", "outputs", "tooloutput", "toolresult"),
    "responsedata",
    *("observation", "observations", "errortext", "error"),
)
_REFUSALS = ("rejectionreason",)
_INNER_KEYS = ("function", "toolcall", "tool", "action", "state")
"""A call may keep its name, its arguments or its result in an object under one of these keys."""


def call_fields(item: Json) -> Json:
    """Return the plain fields of a call, with those that it keeps one level down."""
    fields = plain_fields(item)
    for key in _INNER_KEYS:
        if isinstance(fields.get(key), dict):
            if key == "action" and "toolname" in fields:  # It is then the arguments themselves.
                fields.setdefault("arguments", fields.pop(key))
                continue
            inner = plain_fields(fields.pop(key))
            fields = inner | fields if key == "state" else fields | inner
    return fields


def is_call(item: Any) -> bool:
    """Return whether a value has both a tool's name and arguments, and is not a tool's schema."""
    if not isinstance(item, dict):
        return False
    fields = call_fields(item)
    arguments = pick(fields, _ARGUMENT_KEYS)
    is_schema = isinstance(arguments, dict) and {"type", "properties"} <= arguments.keys()
    return arguments is not None and not is_schema and bool(pick_text(fields, _NAME_KEYS))


def read_call(item: Json, name: str | None = None) -> Json:
    """Return a call as an item of `tool_calls`. `name` is for one that has none of its own."""
    fields = call_fields(item)
    arguments = pick(fields, _ARGUMENT_KEYS)
    is_plain_input = "arguments" not in fields and not isinstance(decode_if_json(arguments), dict)
    if is_plain_input and arguments not in (None, ""):
        arguments = {UNNAMED_PARAMETER: arguments}
    return make_tool_call(pick_text(fields, _NAME_KEYS) or name, arguments, pick(fields, _ID_KEYS))


def read_own_result(item: Json) -> Json | None:
    """Return the tool message for a call that holds its own result, or None if it holds none."""
    fields = call_fields(item)
    value = pick(fields, _RESULT_KEYS)
    return None if value is None else _make_result(fields, value)


def read_result(item: Json) -> Json:
    """Return the tool message for an object that is a result."""
    fields = plain_fields(item)
    if isinstance(fields.get("observation"), dict) and "content" in fields["observation"]:
        fields |= plain_fields(fields["observation"])
    values = (fields.get(key) for key in ("content", "text", "value", *_RESULT_KEYS, *_REFUSALS))
    return _make_result(fields, next((value for value in values if value not in (None, "")), ""))


def _make_result(fields: Json, value: Any) -> Json:
    message = {"role": "tool", "tool_call_id": pick(fields, _ID_KEYS), "content": _text_of(value)}
    has_error = any(fields.get(key) for key in ("iserror", "error", "errortext", *_REFUSALS))
    if has_error or fields.get("status") == "error":
        message["is_error"] = True
    return message


def _text_of(value: Any) -> str:
    """Return a result as text, without the typed wrapper that some SDKs put around it."""
    wrapper = decode_if_json(value)
    if isinstance(wrapper, dict) and wrapper.get("type") == "function_result":
        return as_text(wrapper.get("result"))
    if isinstance(value, dict) and value.keys() == {"type", "value"}:
        return _text_of(value["value"])
    if isinstance(value, list) and len(value) == 1 and _is_gemini_result(value[0]):
        return _text_of(value[0]["functionResponse"].get("response"))
    if isinstance(value, list) and value and all(map(_is_untyped_block, value)):
        return "\n".join(as_text(content) for block in value for content in block.values())
    return extract_text(value) if value != [] else "[]"


def _is_gemini_result(block: Any) -> bool:
    return isinstance(block, dict) and isinstance(block.get("functionResponse"), dict)


def _is_untyped_block(block: Any) -> bool:
    return isinstance(block, dict) and block.keys() in ({"text"}, {"json"})
