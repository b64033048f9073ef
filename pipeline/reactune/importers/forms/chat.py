"""Reads a record with a list of messages under any key, in any shape that `shapes` knows."""

import re
from collections.abc import Iterator
from typing import Any

from reactune.dialects.messages import BadRecordError
from reactune.importers.shapes import decode_if_json, is_message, to_chat_messages
from reactune.importers.shapes.general import CONTENT_KEYS
from reactune.importers.shapes.keys import plain_fields
from reactune.importers.shapes.marks import is_example
from reactune.importers.shapes.roles import speaker_of
from reactune_serve.base.json_values import Json

NAME = "chat"

EXAMPLES_KEY = re.compile(r"example|demo|shot", re.IGNORECASE)
_USUAL_KEYS = ("traj", "trajectory", "conversation", "conversations", "contents", "input", "prompt")
_REPLY_KEYS = ("output", "completion", "response", "chosen")
_ITEMS_TO_INSPECT = 40


def matches(record: Json) -> bool:
    """Return whether the record has `messages`, or a list of messages under another key."""
    return _has_messages_key(record) or _is_responses_call(record) or bool(find_lists(record))


def read_conversations(record: Json) -> Iterator[list[Json]]:
    """Yield the record's one run. Its last reply may be in a field of its own, such as `output`."""
    key, raw_messages = choose_messages(record)
    raw_messages = [message for message in raw_messages if not is_example(message)]
    messages = to_chat_messages(raw_messages)
    has_reply = bool(messages) and messages[-1]["role"] == "assistant"
    for reply_key in _REPLY_KEYS:
        reply = record.get(reply_key) if reply_key != key else None
        # A list in `output` or `completion` continues the run even after an assistant's message.
        always_continues = isinstance(reply, list) and reply_key != "response"
        if reply and (always_continues or not has_reply):
            added = _as_raw_messages(reply)
            is_whole = added[: len(raw_messages)] == raw_messages
            messages = to_chat_messages(added if is_whole else raw_messages + added)
            has_reply = True
    yield messages


def has_reply_beside(record: Json) -> bool:
    """Return whether the record has messages, and the model's reply in a field of its own."""
    return any(record.get(key) for key in _REPLY_KEYS) and matches(record)


def choose_messages(record: Json) -> tuple[str, list[Json]]:
    """Return the key and the messages of a matching record, or raise `BadRecordError`."""
    if _has_messages_key(record):
        messages = _last_version(decode_if_json(record["messages"]))
        if not isinstance(messages, list) or not all(isinstance(item, dict) for item in messages):
            raise BadRecordError('"messages" is not a list of objects')
        return "messages", messages
    if _is_responses_call(record):
        return "input", [{"role": "user", "content": record["input"]}]
    lists = find_lists(record)
    if usual := next((key for key in _USUAL_KEYS if key in lists), None):
        return usual, lists[usual]
    longest = max(lists, key=lambda key: len(lists[key]))
    if not all(starts_with(lists[longest], other) for other in lists.values()):
        raise BadRecordError(
            f"{' and '.join(lists)} each hold messages; name one in logs.fields.messages"
        )
    return longest, lists[longest]


def find_lists(record: Json) -> dict[str, list[Json]]:
    """Return the record's lists of messages, by their keys."""
    values = {
        key: _last_version(decode_if_json(value))
        for key, value in record.items()
        if not EXAMPLES_KEY.search(key)
    }
    return {key: value for key, value in values.items() if _is_message_list(value)}


def starts_with(messages: list[Json], earlier: list[Json]) -> bool:
    """Return whether `earlier` is the same conversation at an earlier point, or at the same."""
    return messages[: len(earlier)] == earlier


def _has_messages_key(record: Json) -> bool:
    return record.get("messages") is not None


def _is_responses_call(record: Json) -> bool:
    """The Responses API takes a plain text as its input."""
    return isinstance(record.get("input"), str) and _is_message_list(record.get("output"))


def _last_version(value: Any) -> Any:
    """Return the last of several lists that each hold the conversation up to one of its steps."""
    if not (isinstance(value, list) and value and all(isinstance(item, list) for item in value)):
        return value
    return value[-1] if all(item[:1] == value[-1][:1] for item in value) else value


def _is_message_list(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    items = value[:_ITEMS_TO_INSPECT]
    if not all(isinstance(item, dict) for item in items):
        return False
    # A role with an unknown name is then reported, which says more than "no known form".
    known = sum(map(is_message, items))
    return 2 * known >= len(items) or all(map(_has_speaker_and_text, items))


def _has_speaker_and_text(item: Json) -> bool:
    fields = plain_fields(item)
    has_speaker = speaker_of(fields) and fields.keys() & {"role", "speaker", "sender"}
    return bool(has_speaker and fields.keys() & set(CONTENT_KEYS))


def _as_raw_messages(reply: Any) -> list[Any]:
    """Turn a list of messages, a whole API response, one message or a text into a list."""
    if isinstance(reply, str) and isinstance(decoded := decode_if_json(reply), dict):
        reply = decoded if "choices" in decoded else reply
    if isinstance(reply, list):
        return reply
    if isinstance(reply, dict) and reply.get("choices"):
        return [reply["choices"][0]["message"]]
    if isinstance(reply, dict) and is_message(reply):
        return [reply]
    if isinstance(reply, dict) and reply.keys() & {"content", "tool_calls"}:
        return [{"role": "assistant"} | reply]
    return [{"role": "assistant", "content": reply}]
