"""Builds the request fields that make vLLM write only calls that fit their tool's schema."""

from collections.abc import Sequence

from reactune.core.json_values import dump
from reactune.core.trajectory import ToolSpec
from reactune.dialects.base import Dialect
from reactune.dialects.json_object import FINISH
from reactune_serve.base.json_values import Json


def constraint(dialect: Dialect, tools: Sequence[ToolSpec], *, bare_input: bool = False) -> Json:
    """Return the fields to add to a request. There are none for `bracket`, or without tools.

    With `bare_input`, a call's input is any one line of text instead of a JSON object.
    """
    if not tools or dialect.name == "bracket":
        return {}
    if dialect.name == "json":
        return {"structured_outputs": {"json": _json_reply_schema(tools)}}
    tag = _structural_tag(tools, dialect.native, bare_input)
    return {"structured_outputs": {"structural_tag": dump(tag)}}


def _structural_tag(tools: Sequence[ToolSpec], native: bool, bare_input: bool) -> Json:
    """Return a grammar that allows free text up to a trigger string, and then only a call."""
    if native:
        trigger, end = "<tool_call>", "}\n</tool_call>"
        begins = [f'{trigger}\n{{"name": {dump(tool.name)}, "arguments": ' for tool in tools]
    else:
        trigger, end = "Action:", ""
        begins = [f"{trigger} {tool.name}\nAction Input: " for tool in tools]
    tags = [
        {"type": "tag", "begin": begin, "content": _input_format(tool, bare_input), "end": end}
        for begin, tool in zip(begins, tools, strict=True)
    ]
    return {
        "type": "structural_tag",
        "format": {
            "type": "triggered_tags",
            "triggers": [trigger],
            "tags": tags,
            "stop_after_first": not native,
        },
    }


def _input_format(tool: ToolSpec, bare_input: bool) -> Json:
    if bare_input:
        return {"type": "regex", "pattern": "[^\\n]*"}
    return {"type": "json_schema", "json_schema": _arguments_schema(tool)}


def _arguments_schema(tool: ToolSpec) -> Json:
    return {"type": "object"} | tool.parameters


def _json_reply_schema(tools: Sequence[ToolSpec]) -> Json:
    finish = FINISH.model_copy(update={"parameters": FINISH.parameters | {"required": ["answer"]}})
    other_tools = [tool for tool in tools if tool.name != FINISH.name]
    return {"anyOf": [_json_step_schema(tool) for tool in [*other_tools, finish]]}


def _json_step_schema(tool: ToolSpec) -> Json:
    arguments = {
        "type": "object",
        "properties": {tool.name: _arguments_schema(tool)},
        "required": [tool.name],
    }
    return {
        "type": "object",
        "properties": {
            "thought": {"type": "string"},
            "tool_names": {"const": tool.name},
            "args_list": arguments,
        },
        "required": ["tool_names", "args_list"],
    }
