"""Request fields with which vLLM can only write calls that fit their tool's schema."""

from collections.abc import Sequence

from reactune.core.json_values import dump
from reactune.core.trajectory import ToolSpec
from reactune.dialects.base import Dialect
from reactune.dialects.json_object import FINISH
from reactune_serve.base.json_values import Json


def constraint(dialect: Dialect, tools: Sequence[ToolSpec], *, bare_input: bool = False) -> Json:
    """Empty where there is no constraint. `bare_input` leaves a react input as a line of text."""
    if not tools or dialect.name == "bracket":
        return {}
    if dialect.name == "json":
        finish = FINISH.model_copy(
            update={"parameters": FINISH.parameters | {"required": ["answer"]}}
        )
        listed = [*(tool for tool in tools if tool.name != FINISH.name), finish]
        return {"structured_outputs": {"json": {"anyOf": [_json_step(tool) for tool in listed]}}}
    if dialect.native:
        trigger, end = "<tool_call>", "}\n</tool_call>"
        begins = [f'{trigger}\n{{"name": {dump(tool.name)}, "arguments": ' for tool in tools]
    else:
        trigger, end = "Action:", ""
        begins = [f"{trigger} {tool.name}\nAction Input: " for tool in tools]
    line = {"type": "regex", "pattern": "[^\\n]*"}
    tags = [
        {
            "type": "tag",
            "begin": begin,
            "content": line
            if bare_input
            else {"type": "json_schema", "json_schema": _object(tool)},
            "end": end,
        }
        for begin, tool in zip(begins, tools, strict=True)
    ]
    shape = {"type": "triggered_tags", "triggers": [trigger], "tags": tags}
    tag = {"type": "structural_tag", "format": shape | {"stop_after_first": not dialect.native}}
    return {"structured_outputs": {"structural_tag": dump(tag)}}


def _object(tool: ToolSpec) -> Json:
    return {"type": "object"} | tool.parameters


def _json_step(tool: ToolSpec) -> Json:
    arguments = {
        "type": "object",
        "properties": {tool.name: _object(tool)},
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
