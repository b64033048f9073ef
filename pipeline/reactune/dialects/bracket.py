"""The ReAct paper's dialect: `Action 1: Search[...]`, ending in `Finish[...]`.

Brackets hold a tool's one text argument, or a JSON object where plain text would not do.
"""

import re
from collections.abc import Sequence

from reactune.core.json_values import dump
from reactune.core.trajectory import Step, ToolSpec
from reactune.dialects.base import Dialect, MalformedError, Tools, assistant
from reactune.dialects.calls import call_from_text, checked_call, find_tool, sole_parameter
from reactune.dialects.labels import (
    PLAIN_THOUGHT,
    protect,
    sections,
    thought_line,
    thought_of,
    visible_steps,
)
from reactune.dialects.react import describe_arguments
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune_serve.base.json_values import Json

_OPENING = re.compile(r"\s*[*`]{0,3}([^\[【［\n]{0,128})([\[【［]?)")
_BARE_ACTION = re.compile(r"^[*`]{0,3}([\w.-]{1,128})\[", re.MULTILINE)
_PLAIN = re.compile(PLAIN_THOUGHT + r"Action(?: \d{1,4})?: (?P<action>[^\n`]*\])")
_CLOSERS = {"[": "]", "【": "】", "［": "］"}
_FINISH = ToolSpec(
    name="Finish", parameters={"type": "object", "properties": {"answer": {"type": "string"}}}
)


class BracketDialect(Dialect):
    name = "bracket"
    stop = ("\nObservation",)
    reminder = (
        "Write:\nThought: your reasoning\nAction: Tool[input]\n\n"
        "To answer, the action is Finish[the answer]."
    )

    def tool_prompt(self, tools: Sequence[ToolSpec]) -> str:
        def entry(tool: ToolSpec) -> str:
            names = list(tool.parameters.get("properties", {}))
            if len(names) > 1:
                return f"{tool.name}[JSON object]: {tool.description} {describe_arguments(tool)}"
            return f"{tool.name}[{''.join(names)}]: {tool.description}".rstrip(": ")

        listed = "\n".join(map(entry, tools))
        return (
            f"You have these tools:\n{listed}\n\n{self.reminder}\n\n"
            "Write one step and stop. A tool's result comes back as an Observation."
        )

    def written_thought(self, thought: str) -> str:
        return protect(thought)

    def render(self, step: Step, tools: Tools) -> Json:
        if step.answer is not None:
            name, arguments = "Finish", {"answer": step.answer}
        else:
            (call,) = step.calls
            name, arguments = call.tool, call.arguments
        values = list(arguments.values())
        if len(values) <= 1 and all(isinstance(value, str) for value in values):
            plain = assistant(thought_line(step.thought), f"Action: {name}[{''.join(values)}]")
            if self.stop[0] not in plain["content"] and self.reads_back(plain, step, tools):
                return plain
        return assistant(thought_line(step.thought), f"Action: {name}[{dump(arguments)}]")

    def _read(self, text: str, message: Json, tools: Tools, cut_off: bool) -> Step:
        if plain := _PLAIN.fullmatch(text):
            step = _action(plain["action"], tools, cut_off)
            step.thought = (plain["thought"] or "").strip()
            return step
        text = visible_steps(text)
        parts = sections(text)
        seen = next((part.start for part in parts if part.label == "observation"), len(text))
        action = next((p for p in parts if p.label == "action" and p.start < seen), None)
        if action:
            start, body = action.start, action.body_start
        else:
            names = {"finish", *(tool.name.lower() for tool in tools or ())}
            bare = (m for m in _BARE_ACTION.finditer(text, 0, seen) if m[1].lower() in names)
            start = body = next((match.start() for match in bare), -1)
            if start < 0:
                raise MalformedError("no_action", "The reply had no Action.")
        step = _action(text[body:seen], tools, cut_off and seen == len(text))
        step.thought = thought_of(text[:start], sections(text[:start]))
        step.invented_observation = seen < len(text)
        return step


def _action(text: str, tools: Tools, cut_off: bool) -> Step:
    opening = _OPENING.match(text)
    assert opening  # Every part of the pattern is optional.
    name = opening[1].strip(" *`")
    if not opening[2] and cut_off:
        raise MalformedError("incomplete", "The action was cut off.")
    if not opening[2] and (tools is None or " " in name):
        raise MalformedError("no_action", "The action was not written as Tool[input].")
    tool = _FINISH if name.lower() == "finish" else find_tool(name, tools)
    rest = text[opening.end() :] if opening[2] else "]"
    arguments = _json_arguments(rest, tool)
    inside = "" if arguments is not None else _enclosed(rest, opening[2] or "[")
    if tool is not _FINISH:
        call = call_from_text(tool, inside) if arguments is None else checked_call(tool, arguments)
        return Step(calls=[call])
    answer = inside if arguments is None else arguments["answer"]
    if not answer:
        raise MalformedError("invalid_arguments", "Finish needs an answer between its brackets.")
    return Step(answer=answer)


def _json_arguments(rest: str, tool: ToolSpec) -> Json | None:
    """The object that fills the brackets, unless it is the text of a tool's one argument."""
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
    if tool is _FINISH:
        return value if list(value) == ["answer"] and isinstance(value["answer"], str) else None
    named = sole_parameter(tool) is None or set(value) <= set(
        tool.parameters.get("properties", value)
    )
    return value if named else None


def _enclosed(rest: str, opener: str) -> str:
    closer, depth = _CLOSERS[opener], 1
    if opener not in rest and 0 <= rest.find(closer) == len(rest) - 1:
        return rest[:-1].strip()
    for at, char in enumerate(rest):
        depth += (char == opener) - (char == closer)
        if depth == 0:
            # A stray closer inside the text, as in `Finish[(0, 1] is half-open]`.
            line = rest[at + 1 :].partition("\n")[0].rstrip(" *`.")
            stray = line.endswith(closer) and opener not in line
            return rest[: at + len(line) if stray else at].strip()
    raise MalformedError("incomplete", "The action's bracket is not closed.")
