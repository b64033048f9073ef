"""Holds the helpers with which shapes, forms and trace formats read and build messages."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from reactune.core.json_values import as_text
from reactune.dialects.messages import BadRecordError
from reactune_serve.base.json_values import Json, too_deep

_MEDIA_TYPES = ("image", "audio", "file", "document")
_JSON_OPENERS = ("{", "[", '"')


def extract_text(content: Any) -> str:
    """Return a message's content as one text. The parts of a list are joined by newlines.

    None gives an empty text, and any other value its JSON. A part that is an image, a sound or a
    file raises `BadRecordError`.
    """
    if content is None:
        return ""
    if isinstance(content, list):
        if all(isinstance(part, dict) and "type" in part for part in content):
            return "\n".join(_extract_part_text(part) for part in content)
        if all(isinstance(part, str) for part in content):
            return "\n".join(content)
    return as_text(content)


def _extract_part_text(part: Json) -> str:
    if any(medium in str(part["type"]).lower() for medium in _MEDIA_TYPES):
        raise BadRecordError(f"a message has a part of type {part['type']}, not text")
    for key in ("text", "content", "value", "refusal"):
        if key in part:
            return as_text(part[key])
    return as_text(part)


def make_tool_call(name: Any, arguments: Any, call_id: Any = None) -> Json:
    """Return an item of a chat message's `tool_calls`. `arguments` may be JSON text or a value."""
    if arguments is None:
        arguments = {}
    function = {"name": name, "arguments": as_text(arguments)}
    return {"id": call_id, "type": "function", "function": function}


def make_assistant_message(
    texts: Sequence[str] = (), calls: Sequence[Json] = (), reasoning: Sequence[str] = ()
) -> Json:
    """Return one assistant message from the pieces of a reply. Empty pieces are left out."""
    message: Json = {"role": "assistant", "content": "\n".join(text for text in texts if text)}
    if calls:
        message["tool_calls"] = calls
    if reasoning_text := "\n\n".join(text for text in reasoning if text):
        message["reasoning_content"] = reasoning_text
    return message


def decode_if_json(value: Any) -> Any:
    """Return the object, list or string that a string of JSON holds, and any other value as it is.

    Exports and CSV cells hold JSON in strings, sometimes encoded more than once. A string whose
    JSON is nested too deep is not decoded.
    """
    decoded = value
    with suppress(ValueError, RecursionError):
        while isinstance(decoded, str) and decoded.lstrip().startswith(_JSON_OPENERS):
            decoded = json.loads(decoded, strict=False)
    if decoded is value or too_deep(decoded):
        return value
    return decoded
