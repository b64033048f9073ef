"""A list of messages in any provider's shape: OpenAI chat or Responses, Anthropic, Gemini."""

from collections.abc import Iterator
from typing import Any

from reactune.importers.messages import BadRecordError
from reactune.importers.shapes import plain_messages, unwrapped
from reactune.trajectory import Json

NAME = "chat"

_KEYS = ("traj", "trajectory", "conversation", "conversations", "contents", "input")


def matches(record: Json) -> bool:
    return "messages" in record or _listed(record) is not None


def conversations(record: Json) -> Iterator[list[Json]]:
    listed = unwrapped(record["messages"]) if "messages" in record else _listed(record)
    if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
        raise BadRecordError('"messages" is not a list of objects')
    for key in ("output", "completion"):
        if isinstance(record.get(key), list):
            listed = listed + record[key]
    yield plain_messages(listed)


def _listed(record: Json) -> list[Any] | None:
    for key in (*_KEYS, "prompt"):
        value = unwrapped(record.get(key))
        if isinstance(value, list) and value and isinstance(value[0], dict) and "role" in value[0]:
            return value
    output = record.get("output")
    if isinstance(record.get("input"), str) and isinstance(output, list):
        return [{"role": "user", "content": record["input"]}]
    return None
