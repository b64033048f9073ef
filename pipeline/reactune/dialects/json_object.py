"""The dialect of Java agents: one JSON object for each step, ending in `TaskCompleteTool`."""

import re
from collections.abc import Sequence
from typing import Any

from reactune.core.json_values import as_text, dump
from reactune.core.trajectory import Step, ToolSpec
from reactune.dialects.base import Dialect, MalformedError, Tools, assistant_message
from reactune.dialects.calls import checked_call, find_tool
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune_serve.base.json_values import Json

FINISH = ToolSpec(
    name="TaskCompleteTool",
    description="Give the final answer.",
    parameters={"properties": {"answer": {"type": "string", "description": "the answer"}}},
)
_OBSERVATION = re.compile(r"^\W{0,4}Observation", re.MULTILINE)


class JsonDialect(Dialect):
    """Writes a step as a JSON object with `thought`, `tool_names` and `args_list`."""

    name = "json"
    reminder = (
        'Reply with one JSON object: {"thought": "your reasoning", "tool_names": "the tool", '
        '"args_list": {"the tool": {"parameter": "value"}}}\n'
        "To answer, use TaskCompleteTool."
    )

    def tool_prompt(self, tools: Sequence[ToolSpec]) -> str:
        """Return a line for each tool, with `TaskCompleteTool` last, and the reply format."""
        other_tools = [tool for tool in tools if tool.name != FINISH.name]
        tool_lines = "\n".join(map(_describe_tool, [*other_tools, FINISH]))
        return f"You have these tools:\n{tool_lines}\n\n{self.reminder}"

    def observation(self, text: str) -> str:
        """Return a tool's result unchanged, because this dialect has no label for it."""
        return text

    def written_thought(self, thought: str) -> str:
        """Return the thought as it appears between the quotes of a JSON string."""
        return dump(thought)[1:-1]

    def render(self, step: Step, tools: Tools) -> Json:
        """Return the message for a step. An answer is written as a call of `TaskCompleteTool`."""
        if step.answer is not None:
            name, arguments = FINISH.name, {"answer": step.answer}
        else:
            (call,) = step.calls
            name, arguments = call.tool, call.arguments
        reply: Json = {"tool_names": name, "args_list": {name: arguments}}
        if step.thought:
            reply = {"thought": step.thought} | reply
        return assistant_message(dump(reply))

    def _parse_step(self, text: str, message: Json, tools: Tools, cut_off: bool) -> Step:
        reply, end = _find_step_object(text)
        name = _first_tool_name(reply["tool_names"])
        arguments = _arguments_for(name, reply.get("args_list"))
        if name.lower() == FINISH.name.lower():
            step = Step(answer=_read_answer(arguments))
        else:
            step = Step(calls=[checked_call(find_tool(name, tools), arguments)])
        step.thought = as_text(reply.get("thought") or "")
        step.invented_observation = bool(_OBSERVATION.search(text, end))
        return step


def _describe_tool(tool: ToolSpec) -> str:
    parameters = [
        {"name": name, "description": schema.get("description", name), "type": _type_name(schema)}
        for name, schema in tool.parameters.get("properties", {}).items()
    ]
    return f"{tool.name}: {tool.description} paramDescription: {dump(parameters)}"


def _type_name(schema: Json) -> str:
    json_type = schema.get("type", "object")
    if isinstance(json_type, list):
        json_type = json_type[0]
    return str(json_type).capitalize()


def _find_step_object(text: str) -> tuple[Json, int]:
    """Return the first object that has `tool_names`, and the index after it."""
    start = text.find("{")
    while start >= 0:
        try:
            value, end = read_value(text, start)
        except ValueSyntaxError as error:
            if error.unterminated:
                raise MalformedError("incomplete", f"The JSON was cut off: {error}.") from None
            if "tool_names" in text[start : error.position]:
                raise MalformedError("invalid_arguments", f"The JSON is broken: {error}.") from None
            end = max(error.position, start + 1)
        else:
            if "tool_names" in value:
                return value, end
        start = text.find("{", end)
    raise MalformedError("no_action", "The reply had no JSON object with tool_names.")


def _first_tool_name(tool_names: Any) -> str:
    """Return the first name of a list, or of a text that separates names with commas."""
    if isinstance(tool_names, list):
        tool_names = next(iter(tool_names), "")
    return re.split("[,，]", str(tool_names))[0].strip(" `*")


def _arguments_for(name: str, args_list: Any) -> Any:
    if isinstance(args_list, list) and args_list:
        args_list = args_list[0]
    if not isinstance(args_list, dict):
        return args_list or None
    for key, arguments in args_list.items():
        if key.lower() == name.lower():
            return arguments
    return args_list  # The model left out the level that repeats the tool's name.


def _read_answer(arguments: Any) -> str:
    answer = arguments.get("answer") if isinstance(arguments, dict) else arguments
    if answer in (None, ""):
        raise MalformedError("invalid_arguments", "TaskCompleteTool needs an answer.")
    return as_text(answer)
