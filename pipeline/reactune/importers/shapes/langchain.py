"""Converts LangChain's messages, as `model_dump`, `messages_to_dict` and `dumpd` write them."""

from collections.abc import Iterator

from reactune.importers.shapes import anthropic
from reactune.importers.shapes.common import (
    extract_text,
    make_assistant_message,
    make_tool_call,
    normalize_role,
)
from reactune_serve.base.json_values import Json

_MESSAGE_TYPES = ("human", "ai", "tool", "system")


def matches(message: Json) -> bool:
    """Return whether the message has LangChain's `type` in place of a role, or LangChain's keys."""
    if message.get("type") in _MESSAGE_TYPES and "role" not in message:
        return True
    return "additional_kwargs" in message or ("lc" in message and "kwargs" in message)


def convert(message: Json) -> Iterator[Json]:
    """Yield the chat message for a LangChain message, or several if it has Anthropic's blocks."""
    # `messages_to_dict` puts the fields under `data`, and `dumpd` under `kwargs`.
    fields = message | (message.get("data") or message.get("kwargs") or {})
    role = normalize_role(fields.get("role") or _read_class_role(message) or fields["type"])
    if anthropic.matches(fields):
        yield from anthropic.convert(fields | {"role": role})
        return
    text = extract_text(fields.get("content"))
    if role == "assistant":
        extras = fields.get("additional_kwargs") or {}
        calls = _read_calls(fields, extras)
        yield make_assistant_message([text], calls, [extras.get("reasoning_content", "")])
        return
    converted = {"role": role, "content": text, "tool_call_id": fields.get("tool_call_id")}
    if fields.get("status") == "error":
        converted["is_error"] = True
    yield converted


def _read_class_role(message: Json) -> str | None:
    """Return the role in the class name that `dumpd` writes, such as `AI` in `AIMessage`."""
    if "lc" not in message:
        return None
    class_name: str = message["id"][-1]
    return class_name.removesuffix("Message")


def _read_calls(fields: Json, extras: Json) -> list[Json]:
    """Return the calls, which are in LangChain's own layout or, in `extras`, in the provider's."""
    legacy_call = extras.get("function_call")
    raw_calls = fields.get("tool_calls") or extras.get("tool_calls") or []
    if legacy_call and not raw_calls:
        return [{"function": legacy_call}]
    calls = []
    for call in raw_calls:
        if "function" in call:
            calls.append(call)
        else:
            calls.append(make_tool_call(call["name"], call.get("args"), call.get("id")))
    return calls
