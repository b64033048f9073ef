"""Hermes and Qwen markup: tools in the system prompt, and results in `<tool_response>` tags."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from reactune.core.json_values import as_text
from reactune.dialects.base import message_text
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune.importers.shapes import unwrapped
from reactune_serve.base.json_values import Json

_LISTING = re.compile(r"<tools>\s*(?=[\[{])")
_BOILERPLATE = re.compile(r"You are a function calling AI model|^# Tools$", re.MULTILINE)
_WRAPPING = {"name", "content", "tool_call_id"}
_OPEN, _CLOSE = "<tool_response>", "</tool_response>"


def without_markup(messages: list[Json]) -> tuple[list[Json], list[Any]]:
    """The messages, and the tools that they listed. A dialect writes its own tool prompt."""
    plain, tools = [], list[Any]()
    for message in messages:
        text = message_text(message)
        if message["role"] == "system" and (listing := _LISTING.search(text)):
            tools += _listed(text, listing.end())
            opening = _BOILERPLATE.search(text, 0, listing.start()) or listing
            ends = (text.rfind(tag) + len(tag) for tag in ("</tools>", "</tool_call>"))
            rest = text[: opening.start()] + text[max(ends) :]
            plain.append(message | {"content": rest.strip() if tools else text})
        elif message["role"] in ("user", "tool") and text.lstrip().startswith(_OPEN):
            results = (part.partition(_CLOSE)[0].strip() for part in text.split(_OPEN)[1:])
            plain += [{"role": "tool", "content": _content(result)} for result in results]
        else:
            plain.append(message)
    return plain, tools


def _listed(text: str, at: int) -> Iterator[Any]:
    with suppress(ValueSyntaxError):  # The closing tag ends the list.
        while True:
            value, at = read_value(text, at)
            yield from value if isinstance(value, list) else [value]


def _content(result: str) -> str:
    value = unwrapped(result)
    wrapped = isinstance(value, dict) and {"name", "content"} <= value.keys() <= _WRAPPING
    return as_text(value["content"]) if wrapped else result
