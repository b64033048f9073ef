"""Converts LangChain's messages, as `model_dump`, `messages_to_dict` and `dumpd` write them."""

from collections.abc import Iterator

from reactune.importers.shapes import general
from reactune_serve.base.json_values import Json

_MESSAGE_TYPES = ("human", "ai", "tool", "system")


def matches(message: Json) -> bool:
    """Return whether the message has LangChain's keys, or its fields under a `type`."""
    if message.get("type") in _MESSAGE_TYPES and isinstance(message.get("data"), dict):
        return True
    return "additional_kwargs" in message or ("lc" in message and "kwargs" in message)


def convert(message: Json) -> Iterator[Json]:
    """Yield the chat message for a LangChain message, or several if it has blocks."""
    # `messages_to_dict` puts the fields under `data`, and `dumpd` under `kwargs`.
    fields = message | (message.get("data") or message.get("kwargs") or {})
    extras = fields.get("additional_kwargs") or {}
    # The calls are in LangChain's own layout or, among the extras, in the provider's.
    calls = fields.get("tool_calls") or extras.get("tool_calls") or extras.get("function_call")
    yield from general.convert(
        {
            "role": fields.get("role") or _read_class_name(message).removesuffix("Chunk"),
            "content": fields.get("content"),
            "tool_calls": calls,
            "reasoning_content": extras.get("reasoning_content"),
            **{key: fields.get(key) for key in ("tool_call_id", "status")},
        }
    )


def _read_class_name(message: Json) -> str:
    """Return the name that gives the role: `AIMessage` in what `dumpd` writes, or else `ai`."""
    return str(message["id"][-1] if "lc" in message else message["type"])
