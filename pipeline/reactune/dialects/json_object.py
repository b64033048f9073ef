"""The dialect of Java agents: one JSON object a step, ending in `TaskCompleteTool`."""

import re
from collections.abc import Sequence
from typing import Any

from reactune.core.json_values import as_text, dump
from reactune.core.trajectory import Step, ToolSpec
from reactune.dialects.base import Dialect, MalformedError, Tools, assistant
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
    name = "json"
    reminder = (
        'Reply with one JSON object: {"thought": "your reasoning", "tool_names": "the tool", '
        '"args_list": {"the tool": {"parameter": "value"}}}\n'
        "To answer, use TaskCompleteTool."
    )

    def tool_prompt(self, tools: Sequence[ToolSpec]) -> str:
        listed = [*(tool for tool in tools if tool.name != FINISH.name), FINISH]
        return "You have these tools:\n" + "\n".join(map(_entry, listed)) + f"\n\n{self.reminder}"

    def observation(self, text: str) -> str:
        return text

    def written_thought(self, thought: str) -> str:
        return dump(thought)[1:-1]

    def render(self, step: Step, tools: Tools) -> Json:
        if step.answer is not None:
            name, arguments = FINISH.name, {"answer": step.answer}
        else:
            (call,) = step.calls
            name, arguments = call.tool, call.arguments
        thought = {"thought": step.thought} if step.thought else {}
        return assistant(dump({**thought, "tool_names": name, "args_list": {name: arguments}}))

    def _read(self, text: str, message: Json, tools: Tools, cut_off: bool) -> Step:
        found, end = _first_step(text)
        names = found["tool_names"]
        first = (names[0] if names else "") if isinstance(names, list) else names
        name = re.split("[,，]", str(first))[0].strip(" `*")
        arguments = _arguments_for(name, found.get("args_list"))
        if name.lower() == FINISH.name.lower():
            answer = arguments.get("answer") if isinstance(arguments, dict) else arguments
            if answer in (None, ""):
                raise MalformedError("invalid_arguments", "TaskCompleteTool needs an answer.")
            step = Step(answer=as_text(answer))
        else:
            step = Step(calls=[checked_call(find_tool(name, tools), arguments)])
        step.thought = as_text(found.get("thought") or "")
        step.invented_observation = bool(_OBSERVATION.search(text, end))
        return step


def _entry(tool: ToolSpec) -> str:
    def type_name(schema: Json) -> str:
        kind = schema.get("type", "object")
        return str(kind[0] if isinstance(kind, list) else kind).capitalize()

    parameters = [
        {"name": name, "description": schema.get("description", name), "type": type_name(schema)}
        for name, schema in tool.parameters.get("properties", {}).items()
    ]
    return f"{tool.name}: {tool.description} paramDescription: {dump(parameters)}"


def _first_step(text: str) -> tuple[Json, int]:
    fault = MalformedError("no_action", "The reply had no JSON object with tool_names.")
    at = text.find("{")
    while at >= 0:
        try:
            value, end = read_value(text, at)
        except ValueSyntaxError as error:
            if error.unterminated:
                raise MalformedError("incomplete", f"The JSON was cut off: {error}.") from None
            if "tool_names" in text[at : error.position]:
                raise MalformedError("invalid_arguments", f"The JSON is broken: {error}.") from None
            end = max(error.position, at + 1)
        else:
            if "tool_names" in value:
                return value, end
        at = text.find("{", end)
    raise fault


def _arguments_for(name: str, given: Any) -> Any:
    if isinstance(given, list) and given:
        given = given[0]
    if not isinstance(given, dict):
        return given or None
    for key, arguments in given.items():
        if key.lower() == name.lower():
            return arguments
    return given  # The model left out the level that repeats the tool's name.
