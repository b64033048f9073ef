"""Removes the markup of Hermes and Qwen from chat messages.

These models list their tools in the system prompt, and get results in `<tool_response>` tags.
"""

import re
from contextlib import suppress
from typing import Any

from reactune.core.json_values import as_text
from reactune.dialects.base import message_text
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune.importers.shapes import decode_if_json
from reactune_serve.base.json_values import Json

_TOOL_LIST_START = re.compile(r"<tools>\s*(?=[\[{])")
_TOOL_PROMPT_START = re.compile(r"You are a function calling AI model|^# Tools$", re.MULTILINE)
_TOOL_PROMPT_END_TAGS = ("</tools>", "</tool_call>")
_RESULT_START = "<tool_response>"
_RESULT_END = "</tool_response>"
_REQUIRED_WRAPPER_KEYS = {"name", "content"}
_ALLOWED_WRAPPER_KEYS = {"name", "content", "tool_call_id"}


def strip_hermes_markup(messages: list[Json]) -> tuple[list[Json], list[Any]]:
    """Return the messages without the markup, and the tool schemas that it listed.

    The part of the system prompt that is about tools is removed, since a dialect writes its own.
    """
    plain: list[Json] = []
    tools: list[Any] = []
    for message in messages:
        role, text = message["role"], message_text(message)
        if role == "system" and (tool_list := _TOOL_LIST_START.search(text)):
            tools += _read_schemas(text, tool_list.end())
            if tools:
                text = _remove_tool_prompt(text, tool_list)
            plain.append(message | {"content": text})
        elif role in ("user", "tool") and text.lstrip().startswith(_RESULT_START):
            plain += _read_results(text)
        else:
            plain.append(message)
    return plain, tools


def _read_schemas(text: str, position: int) -> list[Any]:
    """Read the schemas that start at `position`, either in a list or one after another."""
    schemas: list[Any] = []
    with suppress(ValueSyntaxError):  # The closing tag is no value, so it ends the loop.
        while True:
            value, position = read_value(text, position)
            if isinstance(value, list):
                schemas += value
            else:
                schemas.append(value)
    return schemas


def _remove_tool_prompt(text: str, tool_list: re.Match[str]) -> str:
    opening = _TOOL_PROMPT_START.search(text, 0, tool_list.start()) or tool_list
    end = max(text.rfind(tag) + len(tag) for tag in _TOOL_PROMPT_END_TAGS)
    return (text[: opening.start()] + text[end:]).strip()


def _read_results(text: str) -> list[Json]:
    """Return a tool message for each tagged result in the text."""
    messages = []
    for tagged in text.split(_RESULT_START)[1:]:
        result = tagged.partition(_RESULT_END)[0].strip()
        messages.append({"role": "tool", "content": _unwrap_result(result)})
    return messages


def _unwrap_result(result: str) -> str:
    """Take a result out of the object, with the tool's name, that Hermes puts around it."""
    value = decode_if_json(result)
    if isinstance(value, dict) and _REQUIRED_WRAPPER_KEYS <= value.keys() <= _ALLOWED_WRAPPER_KEYS:
        return as_text(value["content"])
    return result
