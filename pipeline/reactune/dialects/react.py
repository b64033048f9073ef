"""LangChain's dialect: `Thought:`, `Action:`, `Action Input:` and `Final Answer:` lines.

It also reads the structured-chat variant: a fenced `{"action", "action_input"}` after `Action:`.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from reactune.core.json_values import as_text, dump
from reactune.core.trajectory import Call, Step, ToolSpec
from reactune.dialects.base import Dialect, MalformedError, Tools, assistant_message
from reactune.dialects.calls import call_from_text, checked_call, find_tool, read_json
from reactune.dialects.labels import (
    PLAIN_THOUGHT,
    Section,
    escape_labels,
    read_thought,
    sections,
    strip_wrapping,
    thought_line,
    unescape_labels,
    unfence,
)
from reactune_serve.base.json_values import Json

_OBJECT_START = re.compile(r"\s*(?:`{1,4}[\w+-]*\s*)?(?=\{)")
_STRUCTURED_START = re.compile(r"\{\s*[\"'“]action(?:_input)?[\"'”]")
_INLINE_INPUT = re.compile(r"[^\n]{1,128}?(Action Input[:：])")
_LEADING_NAME = re.compile(r"[\w.-]*\w")
_INPUT_IN_PARENTHESES = re.compile(r"\s*(?P<name>[\w.-]{1,128}) ?\(\s*(?=\{)")
_OTHER_ANSWER_LABEL = re.compile(r"^(?:Answer|AI)[:：]", re.MULTILINE)
_PLAIN_STEP = re.compile(
    PLAIN_THOUGHT + r"(?:Final Answer: (?P<answer>[^\s`][^\n`]*)"
    r"|Action: (?P<tool>\w+)\nAction Input: (?P<input>\{[^\n`]*\}))"
)
_QUOTES = {'"': '"', "'": "'", "“": "”", "`": "`"}


class ReactDialect(Dialect):
    """Writes a step as labelled lines, with the tool's arguments as a JSON object."""

    name = "react"
    stop = ("\nObservation:",)
    reminder = (
        "To use a tool, write:\nThought: your reasoning\nAction: the tool's name\n"
        "Action Input: its arguments as a JSON object\n\n"
        "To answer, write:\nThought: your reasoning\nFinal Answer: the answer"
    )

    def tool_prompt(self, tools: Sequence[ToolSpec]) -> str:
        """Return a line for each tool with its arguments, and the reply format."""
        tool_lines = "\n".join(
            f"{tool.name}: {tool.description} {describe_arguments(tool)}" for tool in tools
        )
        return (
            f"You have these tools:\n{tool_lines}\n\n{self.reminder}\n\n"
            "Write one step and stop. A tool's result comes back as an Observation."
        )

    def written_thought(self, thought: str) -> str:
        """Return the thought with a backslash before each line that looks like a label."""
        return escape_labels(thought)

    def render(self, step: Step, tools: Tools) -> Json:
        """Return the message for a step that has an answer or exactly one call."""
        thought = thought_line(step.thought)
        if step.answer is not None:
            return assistant_message(thought, f"Final Answer: {escape_labels(step.answer)}")
        (call,) = step.calls
        action = f"Action: {call.tool}\nAction Input: {dump(call.arguments)}"
        return assistant_message(thought, action)

    def _parse_step(self, text: str, message: Json, tools: Tools, cut_off: bool) -> Step:
        if not cut_off and (plain := _PLAIN_STEP.fullmatch(text)):
            return _parse_plain_step(plain, tools)
        text = strip_wrapping(text)
        all_parts = sections(text)
        parts = list(takewhile(lambda part: part.label != "observation", all_parts))
        has_observation = len(parts) < len(all_parts)
        for index, part in enumerate(parts):
            if part.label in ("action", "finalanswer"):
                step = _parse_labelled(text, parts[index:], tools, cut_off and not has_observation)
                step.thought = read_thought(text, parts[:index])
                step.invented_observation = has_observation
                return step
        last = parts[-1]
        label = _OTHER_ANSWER_LABEL.search(text, last.start, last.end)
        if label and last.label == "thought":  # Some frameworks have another word for it.
            answer = Section("finalanswer", label.start(), label.end(), last.end)
            step = _parse_answer(text, [answer], cut_off)
            step.thought = read_thought(text, [*parts[:-1], replace(last, end=label.start())])
            return step
        return _parse_unlabelled(text, last.end, tools)


def describe_arguments(tool: ToolSpec) -> str:
    """Return the text that describes a tool's parameters in a prompt."""
    schema = tool.parameters
    properties = schema.get("properties", {})
    optional = [name for name in properties if name not in schema.get("required", [])]
    description = f"Arguments: {dump(properties)}"
    if optional:
        description += f" Optional: {', '.join(optional)}"
    if "$defs" in schema:
        description += f" Definitions: {dump(schema['$defs'])}"
    return description


def _parse_plain_step(match: re.Match[str], tools: Tools) -> Step:
    thought = (match["thought"] or "").strip()
    if match["answer"]:
        return Step(thought=thought, answer=match["answer"].strip())
    tool = find_tool(match["tool"], tools)
    arguments, _ = read_json(match["input"])
    return Step(thought=thought, calls=[checked_call(tool, arguments)])


def _parse_unlabelled(text: str, end: int, tools: Tools) -> Step:
    """Parse a structured-chat object that starts before `end` and has no `Action:` label."""
    structured = _STRUCTURED_START.search(text, 0, end)
    if not structured:
        raise MalformedError("no_action", "The reply had no Action and no Final Answer.")
    step = _parse_structured(text, structured.start(), tools)
    before = re.sub(r"`{3}\w*\s*$", "", text[: structured.start()])
    step.thought = read_thought(before, sections(before))
    return step


def _parse_labelled(text: str, parts: list[Section], tools: Tools, cut_off: bool) -> Step:
    """Parse the step that starts with `parts[0]`, which is an action or an answer."""
    if parts[0].label == "finalanswer":
        return _parse_answer(text, parts, cut_off)
    try:
        return _parse_action(text, parts, tools, cut_off)
    except MalformedError as error:
        # `Action: None` before an answer means that no tool was needed.
        labels = [part.label for part in parts]
        if error.cause != "no_action" or "finalanswer" not in labels:
            raise
        return _parse_answer(text, parts[labels.index("finalanswer") :], cut_off)


def _parse_answer(text: str, parts: list[Section], cut_off: bool) -> Step:
    first, *rest = parts
    # Later labels belong to the answer, unless the model has continued with more steps.
    if any(part.label in ("thought", "actioninput", "finalanswer") for part in rest):
        end = first.end
    elif cut_off:
        raise MalformedError("incomplete", "The answer was cut off.")
    else:
        end = parts[-1].end
    answer = unescape_labels(text[first.body_start : end])
    if not answer:
        raise MalformedError("incomplete", "Nothing followed Final Answer.")
    return Step(answer=answer)


def _parse_action(text: str, parts: list[Section], tools: Tools, cut_off: bool) -> Step:
    action, *rest = parts
    if object_start := _OBJECT_START.match(text, action.body_start):
        return _parse_structured(text, object_start.end(), tools)
    if inline := _INLINE_INPUT.match(text, action.body_start, action.end):
        rest.insert(0, Section("actioninput", inline.start(1), inline.end(), action.end))
        action = replace(action, end=inline.start(1))
    has_input = bool(rest) and rest[0].label == "actioninput"
    if not has_input and (call := _INPUT_IN_PARENTHESES.match(text, action.body_start)):
        arguments, _ = read_json(text, call.end())
        return Step(calls=[checked_call(find_tool(call["name"], tools), arguments)])
    if cut_off and not rest:
        raise MalformedError("incomplete", "The reply ended before its Action Input.")
    first_line = text[action.body_start : action.end].strip().partition("\n")[0]
    name = first_line.strip(" *`\"'[]“”")
    if not has_input:
        return Step(calls=[checked_call(_find_named_tool(name, tools), {})])
    if name.lower() == "final answer":
        return _parse_answer(text, rest, cut_off)
    tool = _find_named_tool(name, tools)
    action_input = rest[0]
    if object_start := _OBJECT_START.match(text, action_input.body_start):
        arguments, _ = read_json(text, object_start.end())
        return Step(calls=[checked_call(tool, arguments)])
    if cut_off and len(rest) == 1:
        raise MalformedError("incomplete", "The input was cut off.")
    input_text = text[action_input.body_start : action_input.end].strip()
    return Step(calls=[_parse_text_input(tool, input_text)])


def _find_named_tool(line: str, tools: Tools) -> ToolSpec:
    try:
        return find_tool(line, tools)
    except MalformedError:
        word = _LEADING_NAME.match(line)
        # A remark may follow the name. But exactly two words may be the name of an unknown tool.
        if word and not re.match(r" \w+$", line[word.end() :]):
            return find_tool(word[0], tools)
        raise


def _parse_text_input(tool: ToolSpec, text: str) -> Call:
    if text.startswith("[") and (wrapped := _unwrap_arguments(tool, text)):
        return checked_call(tool, wrapped)
    if text.startswith("```"):
        if text.count("```") == 1:
            raise MalformedError("incomplete", "The input's code block is not closed.")
        text = unfence(text).strip().strip("`")
    elif text[:1] in _QUOTES:
        text = _unquote(text)
        if wrapped := _unwrap_arguments(tool, text):
            return checked_call(tool, wrapped)
    return call_from_text(tool, text)


def _unwrap_arguments(tool: ToolSpec, text: str) -> Json | None:
    """Return the object of arguments that a model has put into a list or a string, or None.

    Only the names of the tool's own parameters show that the text is not meant as text.
    """
    try:
        value, end = read_json(text)
    except MalformedError:
        return None
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    if not isinstance(value, dict) or text[end:].strip():
        return None
    return value if value.keys() <= tool.parameters.get("properties", {}).keys() else None


def _unquote(text: str) -> str:
    """Remove the quotes from a text that is a single quotation. Return other text unchanged."""
    opener, inside = text[0], text[1:-1]
    closer = _QUOTES[opener]
    if opener in '"“' and closer not in text[1:]:
        raise MalformedError("incomplete", "The input's quotation is not closed.")
    if len(text) == 1 or not text.endswith(closer) or re.search(rf"(?<!\\){closer}", inside):
        return text
    if opener == '"':  # A JSON string, which may have escapes.
        inside, _ = read_json(text)
    return inside


def _parse_structured(text: str, start: int, tools: Tools) -> Step:
    reply, _ = read_json(text, start)
    name, action_input = str(reply.get("action", "")), reply.get("action_input")
    if name.lower() != "final answer":
        return Step(calls=[checked_call(find_tool(name, tools), action_input)])
    if action_input is None:
        raise MalformedError("invalid_arguments", "Final Answer needs an action_input.")
    return Step(answer=as_text(action_input))
