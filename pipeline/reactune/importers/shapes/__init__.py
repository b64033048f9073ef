"""Converts any provider's messages to OpenAI chat messages. Each layout of a message is a *shape*.

To add a shape:

1. Write a module in this folder with the two functions that `Shape` describes. The helpers in
   `common` do most of the work:

       def matches(message: Json) -> bool:
           return "speaker" in message

       def convert(message: Json) -> Iterator[Json]:
           role = normalize_role(message["speaker"])
           yield {"role": role, "content": extract_text(message.get("text"))}

2. Import it below and add it to `SHAPES`. mypy then checks it against `Shape`.

The chat form and every trace format can then read such messages. Most logs need no shape: `general`
reads any other message by its structure, so first see whether a name in `roles`, `calls` or
`blocks` is all that is missing. If the messages are fine but the record around them is new, add a
form instead (see `forms`).
"""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from reactune.dialects.messages import MAX_MESSAGES, TOO_MANY_MESSAGES, BadRecordError
from reactune.importers.shapes import general, langchain, responses
from reactune.importers.shapes.common import decode_if_json, extract_text, make_tool_call
from reactune.importers.shapes.marks import is_not_to_be_learnt
from reactune.importers.shapes.roles import normalize_role, role_of, unwrap
from reactune_serve.base.json_values import Json

__all__ = [
    "SHAPES",
    "Shape",
    "decode_if_json",
    "extract_text",
    "is_message",
    "make_tool_call",
    "normalize_role",
    "to_chat_messages",
]


class Shape(Protocol):
    """A shape is a module with these functions. Each sees one message, and must not change it."""

    def matches(self, message: Json, /) -> bool:
        """Return whether the message is in this shape.

        It may be called with any JSON object, so it must be quick and must not raise. It is not
        called for a message that has only a chat `role` and a text `content`.
        """

    def convert(self, message: Json, /) -> Iterator[Json]:
        """Yield the chat messages, none or several, that a matching message stands for.

        Each has a `role` (system, user, assistant or tool) and a `content` that is text. An
        assistant's may add `tool_calls` and `reasoning_content`: use `make_assistant_message`. Each
        result is a tool message of its own, which may add `tool_call_id` and `is_error`.

        Raise `BadRecordError` with the reason for what text cannot hold, such as an image. The
        record is then listed as a reject, and the import goes on.
        """


# The first shape that matches converts the message.
SHAPES: tuple[Shape, ...] = (
    responses,
    langchain,
)

_CHAT_ROLES = ("user", "assistant", "system", "tool")


def to_chat_messages(raw_messages: list[Any]) -> list[Json]:
    """Convert messages in any mix of shapes to chat messages, or raise `BadRecordError`."""
    if len(raw_messages) > MAX_MESSAGES:
        raise BadRecordError(TOO_MANY_MESSAGES)
    messages: list[Json] = []
    for raw_message in raw_messages:
        for message in _convert_message(raw_message):
            # Only the Responses API spreads one reply over several items.
            if messages and responses.are_one_reply(messages[-1], message):
                messages[-1] = responses.merge_reply(messages[-1], message)
            else:
                messages.append(message)
    return messages


def is_message(item: Any) -> bool:
    """Return whether a JSON value is a message in any shape."""
    if not isinstance(item, dict):
        return False
    return role_of(item) is not None or any(shape.matches(unwrap(item)) for shape in SHAPES)


def _convert_message(message: Any) -> Iterable[Json]:
    if not isinstance(message, dict):
        raise BadRecordError("a message is not an object")
    is_plain_text = len(message) == 2 and isinstance(message.get("content"), str)
    if is_plain_text and message.get("role") in _CHAT_ROLES:
        return [message]  # Most messages are like this, and need no work.
    message = unwrap(message)
    convert = next((shape.convert for shape in SHAPES if shape.matches(message)), general.convert)
    if is_not_to_be_learnt(message):
        return [converted | {"weight": 0} for converted in convert(message)]
    return convert(message)
