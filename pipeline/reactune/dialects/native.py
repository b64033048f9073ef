"""Native function calling: calls in `tool_calls`, the thought in `content`.

A message with no call is the answer, so an answer has no place for a thought.
"""

import re
from collections.abc import Sequence
from typing import Any

from reactune.core.json_values import dump
from reactune.core.trajectory import Call, Step, ToolSpec
from reactune.dialects.base import Dialect, MalformedError, Tools
from reactune.dialects.calls import checked_call, find_tool, read_json
from reactune_serve.base.json_values import Json

_MARKUP = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=|<\|tool_call")


class ToolsDialect(Dialect):
    name = "tools"
    native = True
    reminder = "Call one of the tools, or reply with the answer."

    def tool_prompt(self, tools: Sequence[ToolSpec]) -> str:
        return ""

    def render(self, step: Step, tools: Tools) -> Json:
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

    def _read(self, text: str, message: Json, tools: Tools, cut_off: bool) -> Step:
        if listed := message.get("tool_calls"):
            entries = listed if isinstance(listed, list) else [listed]
            return Step(thought=text.strip(), calls=[_call(e, tools, cut_off) for e in entries])
        if markup := _MARKUP.search(text):
            # The server's tool parser missed a call. It must not pass for an answer.
            if markup[0] != "<tool_call>":
                raise MalformedError("no_action", "A tool call came back as text.")
            calls, at = [], markup.start()
            while at >= 0:
                entry, end = read_json(text, at + len(markup[0]))
                calls.append(_call(entry, tools, cut_off))
                at = text.find(markup[0], end)
            return Step(thought=text[: markup.start()].strip(), calls=calls)
        if cut_off:
            raise MalformedError("incomplete", "The answer was cut off.")
        return Step(answer=text.strip())


def tool_schema(tool: ToolSpec) -> Json:
    """A tool as the `tools` field of a request lists it."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _call(entry: Any, tools: Tools, cut_off: bool) -> Call:
    function = entry.get("function", entry) if isinstance(entry, dict) else None
    if not isinstance(function, dict):
        raise MalformedError("no_action", "A tool call was not an object.")
    tool = find_tool(str(function.get("name") or ""), tools)
    arguments = function.get("arguments")
    if cut_off and not arguments and arguments != {}:
        raise MalformedError("incomplete", "The call was cut off before its arguments.")
    for _ in range(2):  # Some models encode the object twice.
        if isinstance(arguments, str) and arguments.strip():
            value, end = read_json(arguments)
            if arguments[end:].strip():
                raise MalformedError("invalid_arguments", "Text followed the call's arguments.")
            arguments = value
        if not (isinstance(arguments, str) and arguments.lstrip().startswith("{")):
            break
    call = checked_call(tool, arguments or None if isinstance(arguments, str) else arguments)
    call.id = str(entry["id"]) if entry.get("id") else None
    return call
