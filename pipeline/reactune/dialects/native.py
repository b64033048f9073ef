"""Native function calling: the calls are in `tool_calls`, and the thought is in `content`.

A message with no call is the answer, so an answer has no place for a thought.
"""

import re
from collections.abc import Sequence
from typing import Any

from reactune.core.json_values import dump
from reactune.core.trajectory import Call, Step, ToolSpec
from reactune.dialects.base import Dialect, MalformedError, Tools
from reactune.dialects.calls import checked_call, find_tool, read_json
from reactune.dialects.xml_calls import CALL_AS_TEXT, read_xml_calls, starts_with_xml_call
from reactune_serve.base.json_values import Json

_CALL_TAG = "<tool_call>"
_CALL_MARKUP = re.compile(
    r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=|<\|tool_call|<｜tool▁call"
    r"|<(?:function_calls>\s*<)?invoke name="
)
_CALL_OBJECT = re.compile(
    r'(?:\A|^Action:)\s*(?:```\w*\s*)?\[?\s*\{\s*"(?:name|tool|tool_name)"\s*:\s*"(?P<tool>[^"\n]+)"'
    r'\s*,\s*"(?:arguments|parameters|args|tool_arguments|tool_input)"\s*:',
    re.MULTILINE,
)


class ToolsDialect(Dialect):
    """Writes calls in the `tool_calls` field of the chat API."""

    name = "tools"
    native = True
    reminder = "Call one of the tools, or reply with the answer."

    def tool_prompt(self, tools: Sequence[ToolSpec]) -> str:
        """Return an empty string, because the request's `tools` field lists the tools."""
        return ""

    def render(self, step: Step, tools: Tools) -> Json:
        """Return the message for a step, with all of its calls. An answer loses its thought."""
        if step.answer is not None:
            return {"role": "assistant", "content": step.answer}
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.tool, "arguments": dump(call.arguments)},
            }
            for call in step.calls
        ]
        return {"role": "assistant", "content": step.thought, "tool_calls": calls}

    def _parse_step(self, text: str, message: Json, tools: Tools, cut_off: bool) -> Step:
        if entries := message.get("tool_calls"):
            if not isinstance(entries, list):
                entries = [entries]
            calls = [_parse_call(entry, tools, cut_off) for entry in entries]
            return Step(thought=text.strip(), calls=calls)
        if markup := _CALL_MARKUP.search(text):
            # The server's tool parser missed a call. It must not be taken for an answer.
            calls = _parse_marked_calls(text[markup.start() :], tools, cut_off)
            return Step(thought=text[: markup.start()].strip(), calls=calls)
        written_call = _CALL_OBJECT.search(text)
        if written_call and any(tool.name == written_call["tool"] for tool in tools or ()):
            raise MalformedError("no_action", CALL_AS_TEXT)
        if cut_off:
            raise MalformedError("incomplete", "The answer was cut off.")
        return Step(answer=text.strip())


def tool_schema(tool: ToolSpec) -> Json:
    """Return a tool as an entry of a request's `tools` field."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _parse_marked_calls(text: str, tools: Tools, cut_off: bool) -> list[Call]:
    """Parse a text that starts with the markup of a call."""
    if starts_with_xml_call(text):
        return read_xml_calls(text, tools)
    if not text.startswith(_CALL_TAG):
        raise MalformedError("no_action", CALL_AS_TEXT)
    calls = []
    start = text.find(_CALL_TAG)
    while start >= 0:
        entry, end = read_json(text, start + len(_CALL_TAG))
        calls.append(_parse_call(entry, tools, cut_off))
        start = text.find(_CALL_TAG, end)
    return calls


def _parse_call(entry: Any, tools: Tools, cut_off: bool) -> Call:
    function = entry.get("function", entry) if isinstance(entry, dict) else None
    if not isinstance(function, dict):
        raise MalformedError("no_action", "A tool call was not an object.")
    tool = find_tool(str(function.get("name") or ""), tools)
    arguments = function.get("arguments")
    if cut_off and not arguments and arguments != {}:
        raise MalformedError("incomplete", "The call was cut off before its arguments.")
    if isinstance(arguments, str) and arguments.strip():
        arguments = _decode_arguments(arguments)
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        arguments = _decode_arguments(arguments)  # Some models encode the object twice.
    if arguments == "":
        arguments = None
    call = checked_call(tool, arguments)
    if entry.get("id"):
        call.id = str(entry["id"])
    return call


def _decode_arguments(text: str) -> Any:
    value, end = read_json(text)
    if text[end:].strip():
        raise MalformedError("invalid_arguments", "Text followed the call's arguments.")
    return value
