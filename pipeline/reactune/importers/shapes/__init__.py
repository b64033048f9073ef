"""Reads any provider's messages as OpenAI chat messages.

A shape is a module with `matches(message)` and `convert(message)`.
"""

from typing import Any

from reactune.dialects.messages import MAX_MESSAGES, TOO_MANY_MESSAGES, BadRecordError
from reactune.importers.shapes import anthropic, langchain, parts, responses
from reactune.importers.shapes.common import role_of, text_of, tool_call, unwrapped
from reactune_serve.base.json_values import Json

__all__ = ["plain_messages", "role_of", "text_of", "tool_call", "unwrapped"]

_SHAPES = (responses, langchain, parts, anthropic)
_ROLES = ("user", "assistant", "system", "tool")


def plain_messages(listed: list[Any]) -> list[Json]:
    if len(listed) > MAX_MESSAGES:
        raise BadRecordError(TOO_MANY_MESSAGES)
    messages: list[Json] = []
    for given in listed:
        if not isinstance(given, dict):
            raise BadRecordError("a message is not an object")
        if (
            len(given) == 2
            and isinstance(given.get("content"), str)
            and given.get("role") in _ROLES
        ):
            converted = [given]
        elif shape := next((shape for shape in _SHAPES if shape.matches(given)), None):
            converted = list(shape.convert(given))
        else:
            plain = {"role": role_of(given.get("role")), "content": text_of(given.get("content"))}
            converted = [given | plain]
        for message in converted:
            if messages and responses.continues(messages[-1], message):
                messages[-1] = responses.joined(messages[-1], message)
            else:
                messages.append(message)
    return messages
