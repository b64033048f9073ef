"""A list of messages in any provider's shape: OpenAI chat or Responses, Anthropic, Gemini."""

from collections.abc import Iterator
from typing import Any

from reactune.dialects.messages import BadRecordError
from reactune.importers.shapes import plain_messages, unwrapped
from reactune_serve.base.json_values import Json

NAME = "chat"

_KEYS = ("traj", "trajectory", "conversation", "conversations", "contents", "input")


def matches(record: Json) -> bool:
    return "messages" in record or _listed(record) is not None


def conversations(record: Json) -> Iterator[list[Json]]:
    listed = unwrapped(record["messages"]) if "messages" in record else _listed(record)
    if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
        raise BadRecordError('"messages" is not a list of objects')
    messages = plain_messages(listed)
    replied = bool(messages) and messages[-1]["role"] == "assistant"
    for key in ("output", "completion", "response"):
        given = record.get(key)
        if given and (not replied or (isinstance(given, list) and key != "response")):
            messages, replied = plain_messages(listed + _reply(given)), True
    yield messages


def _reply(given: Any) -> list[Any]:
    if isinstance(given, dict) and given.get("choices"):
        return [given["choices"][0]["message"]]
    if isinstance(given, dict) and given.keys() & {"content", "tool_calls"}:
        return [{"role": "assistant"} | given]
    return given if isinstance(given, list) else [{"role": "assistant", "content": given}]


def _listed(record: Json) -> list[Any] | None:
    for key in (*_KEYS, "prompt"):
        value = unwrapped(record.get(key))
        if isinstance(value, list) and value and isinstance(value[0], dict) and "role" in value[0]:
            return value
    output = record.get("output")
    if isinstance(record.get("input"), str) and isinstance(output, list):
        return [{"role": "user", "content": record["input"]}]
    return None
