"""The ReAct paper's dialect: `Action 1: Search[...]`, ending in `Finish[...]`.

Brackets hold a tool's one text argument, or a JSON object where plain text is not enough.
"""

import re
from collections.abc import Sequence

from reactune.core.json_values import dump
from reactune.core.trajectory import Step, ToolSpec
from reactune.dialects.base import Dialect, MalformedError, Tools, assistant_message
from reactune.dialects.calls import call_from_text, checked_call, find_tool, sole_parameter
from reactune.dialects.labels import (
    PLAIN_THOUGHT,
    Section,
    escape_labels,
    read_thought,
    sections,
    strip_wrapping,
    thought_line,
)
from reactune.dialects.react import describe_arguments
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune_serve.base.json_values import Json

_ACTION_START = re.compile(r"\s*[*`]{0,3}(?P<name>[^\[【［\n]{0,128})(?P<bracket>[\[【［]?)")
_UNLABELLED_ACTION = re.compile(r"^[*`]{0,3}(?P<name>[\w.-]{1,128})\[", re.MULTILINE)
_PLAIN_STEP = re.compile(PLAIN_THOUGHT + r"Action(?: \d{1,4})?: (?P<action>[^\n`]*\])")
_CLOSERS = {"[": "]", "【": "】", "［": "］"}
_FINISH = ToolSpec(
    name="Finish", parameters={"type": "object", "properties": {"answer": {"type": "string"}}}
)


class BracketDialect(Dialect):
    """Writes a step as a `Thought:` line and an `Action: Tool[input]` line."""

    name = "bracket"
    stop = ("\nObservation",)
    reminder = (
        "Write:\nThought: your reasoning\nAction: Tool[input]\n\n"
        "To answer, the action is Finish[the answer]."
    )

    def tool_prompt(self, tools: Sequence[ToolSpec]) -> str:
        """Return a `Tool[input]: description` line for each tool, and the reply format."""
        tool_lines = "\n".join(map(_describe_tool, tools))
        return (
            f"You have these tools:\n{tool_lines}\n\n{self.reminder}\n\n"
            "Write one step and stop. A tool's result comes back as an Observation."
        )

    def written_thought(self, thought: str) -> str:
        """Return the thought with a backslash before each line that looks like a label."""
        return escape_labels(thought)

    def render(self, step: Step, tools: Tools) -> Json:
        """Return the message for a step. The input is plain text if that parses back, or JSON."""
        if step.answer is not None:
            name, arguments = _FINISH.name, {"answer": step.answer}
        else:
            (call,) = step.calls
            name, arguments = call.tool, call.arguments
        thought = thought_line(step.thought)
        values = list(arguments.values())
        if len(values) <= 1 and all(isinstance(value, str) for value in values):
            plain = assistant_message(thought, f"Action: {name}[{''.join(values)}]")
            if self.stop[0] not in plain["content"] and self.reads_back(plain, step, tools):
                return plain
        return assistant_message(thought, f"Action: {name}[{dump(arguments)}]")

    def _parse_step(self, text: str, message: Json, tools: Tools, cut_off: bool) -> Step:
        if plain := _PLAIN_STEP.fullmatch(text):
            step = _parse_action(plain["action"], tools, cut_off)
            step.thought = (plain["thought"] or "").strip()
            return step
        text = strip_wrapping(text)
        parts = sections(text)
        step_end = next((part.start for part in parts if part.label == "observation"), len(text))
        has_observation = step_end < len(text)
        start, body_start = _find_action(text, parts, step_end, tools)
        step = _parse_action(text[body_start:step_end], tools, cut_off and not has_observation)
        step.thought = read_thought(text[:start], sections(text[:start]))
        step.invented_observation = has_observation
        return step


def _describe_tool(tool: ToolSpec) -> str:
    names = list(tool.parameters.get("properties", {}))
    if len(names) > 1:
        return f"{tool.name}[JSON object]: {tool.description} {describe_arguments(tool)}"
    return f"{tool.name}[{''.join(names)}]: {tool.description}".rstrip(": ")


def _find_action(text: str, parts: list[Section], end: int, tools: Tools) -> tuple[int, int]:
    """Return where the first action before `end` starts, with its label and without it."""
    for part in parts:
        if part.label == "action" and part.start < end:
            return part.start, part.body_start
    known_names = {"finish", *(tool.name.lower() for tool in tools or ())}
    for match in _UNLABELLED_ACTION.finditer(text, 0, end):
        if match["name"].lower() in known_names:
            return match.start(), match.start()
    raise MalformedError("no_action", "The reply had no Action.")


def _parse_action(text: str, tools: Tools, cut_off: bool) -> Step:
    start = _ACTION_START.match(text)
    assert start  # Every part of the pattern is optional.
    name, bracket = start["name"].strip(" *`"), start["bracket"]
    rest = text[start.end() :]
    if not bracket:
        if cut_off:
            raise MalformedError("incomplete", "The action was cut off.")
        if tools is None or " " in name:
            raise MalformedError("no_action", "The action was not written as Tool[input].")
        bracket, rest = "[", "]"  # A name alone is read as `Tool[]`.
    if name.lower() == "finish":
        return Step(answer=_parse_answer(rest, bracket))
    tool = find_tool(name, tools)
    value = _bracketed_object(rest)
    if value is not None and _is_arguments(value, tool):
        return Step(calls=[checked_call(tool, value)])
    return Step(calls=[call_from_text(tool, _bracketed_text(rest, bracket))])


def _parse_answer(rest: str, bracket: str) -> str:
    value = _bracketed_object(rest)
    if value is not None and list(value) == ["answer"] and isinstance(value["answer"], str):
        answer = value["answer"]
    else:
        answer = _bracketed_text(rest, bracket)
    if not answer:
        raise MalformedError("invalid_arguments", "Finish needs an answer between its brackets.")
    return answer


def _bracketed_object(rest: str) -> Json | None:
    """Return the JSON object that fills the brackets, if any. `rest` follows the opening one."""
    if not rest.lstrip().startswith("{"):
        return None
    try:
        value, end = read_value(rest)
    except ValueSyntaxError as error:
        if error.unterminated and re.match(r'\s*\{\s*"', rest):
            raise MalformedError("incomplete", f"The input was cut off: {error}.") from None
        return None
    if rest[end:].lstrip()[:1] not in _CLOSERS.values():
        return None
    return dict(value)


def _is_arguments(value: Json, tool: ToolSpec) -> bool:
    """Return whether an object holds the arguments, and is not the text of the only argument."""
    if sole_parameter(tool) is None or "properties" not in tool.parameters:
        return True
    return set(value) <= set(tool.parameters["properties"])


def _bracketed_text(rest: str, opener: str) -> str:
    """Return the text up to the matching closing bracket. `rest` follows the opening one."""
    closer = _CLOSERS[opener]
    if opener not in rest and rest.endswith(closer) and rest.count(closer) == 1:
        return rest[:-1].strip()
    depth = 1
    for index, char in enumerate(rest):
        if char == opener:
            depth += 1
        elif char == closer:
            depth -= 1
        if depth == 0:
            line_end = rest[index + 1 :].partition("\n")[0].rstrip(" *`.")
            if line_end.endswith(closer) and opener not in line_end:
                # This bracket was part of the text, as in `Finish[(0, 1] is half-open]`.
                return rest[: index + len(line_end)].strip()
            return rest[:index].strip()
    raise MalformedError("incomplete", "The action's bracket is not closed.")
