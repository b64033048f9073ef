"""Reads a record with a list of messages, in any shape that `shapes` knows."""

from collections.abc import Iterator
from typing import Any

from reactune.dialects.messages import BadRecordError
from reactune.importers.shapes import decode_if_json, to_chat_messages
from reactune_serve.base.json_values import Json

NAME = "chat"

_OTHER_MESSAGE_KEYS = (
    "traj",
    "trajectory",
    "conversation",
    "conversations",
    "contents",
    "input",
    "prompt",
)
_REPLY_KEYS = ("output", "completion", "response")


def matches(record: Json) -> bool:
    """Return whether the record has `messages`, or a list of messages under another usual key."""
    return "messages" in record or _find_other_messages(record) is not None


def read_conversations(record: Json) -> Iterator[list[Json]]:
    """Yield the record's one run. Its last reply may be in a field of its own, such as `output`."""
    raw_messages = _read_raw_messages(record)
    messages = to_chat_messages(raw_messages)
    has_reply = bool(messages) and messages[-1]["role"] == "assistant"
    for key in _REPLY_KEYS:
        reply = record.get(key)
        # A list in `output` or `completion` continues the run even after an assistant's message.
        always_continues = isinstance(reply, list) and key != "response"
        if reply and (always_continues or not has_reply):
            messages = to_chat_messages(raw_messages + _as_raw_messages(reply))
            has_reply = True
    yield messages


def _read_raw_messages(record: Json) -> list[Json]:
    if "messages" in record:
        messages = decode_if_json(record["messages"])
    else:
        messages = _find_other_messages(record)
    if not isinstance(messages, list) or not all(isinstance(item, dict) for item in messages):
        raise BadRecordError('"messages" is not a list of objects')
    return messages


def _find_other_messages(record: Json) -> list[Any] | None:
    """Return the messages of a record that has no `messages` key, or None if it holds none."""
    for key in _OTHER_MESSAGE_KEYS:
        value = decode_if_json(record.get(key))
        if isinstance(value, list) and value and isinstance(value[0], dict) and "role" in value[0]:
            return value
    # The Responses API takes a plain text as its input.
    if isinstance(record.get("input"), str) and isinstance(record.get("output"), list):
        return [{"role": "user", "content": record["input"]}]
    return None


def _as_raw_messages(reply: Any) -> list[Any]:
    """Turn a list of messages, a whole API response, one message or a text into a list."""
    if isinstance(reply, list):
        return reply
    if isinstance(reply, dict) and reply.get("choices"):
        return [reply["choices"][0]["message"]]
    if isinstance(reply, dict) and reply.keys() & {"content", "tool_calls"}:
        return [{"role": "assistant"} | reply]
    return [{"role": "assistant", "content": reply}]
