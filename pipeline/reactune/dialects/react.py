"""LangChain's dialect: `Thought:`, `Action:`, `Action Input:` and `Final Answer:` lines.

The structured-chat variant, a fenced `{"action", "action_input"}` after `Action:`, is read too.
"""

import re
from collections.abc import Sequence

from reactune.core.json_values import as_text, dump
from reactune.core.trajectory import Call, Step, ToolSpec
from reactune.dialects.base import Dialect, MalformedError, Tools, assistant
from reactune.dialects.calls import call_from_text, checked_call, find_tool, read_json
from reactune.dialects.labels import (
    PLAIN_THOUGHT,
    Section,
    protect,
    sections,
    thought_line,
    thought_of,
    unfence,
    unprotect,
    visible_steps,
)
from reactune_serve.base.json_values import Json

_OBJECT_START = re.compile(r"\s*(?:`{1,4}[\w+-]*\s*)?(?=\{)")
_BLOB_START = re.compile(r"\{\s*[\"'“]action(?:_input)?[\"'”]")
_INLINE_INPUT = re.compile(r"[^\n]{1,128}?(Action Input[:：])")
_LEADING_NAME = re.compile(r"[\w.-]*\w")
_PLAIN = re.compile(
    PLAIN_THOUGHT + r"(?:Final Answer: (?P<answer>[^\s`][^\n`]*)"
    r"|Action: (?P<tool>\w+)\nAction Input: (?P<input>\{[^\n`]*\}))"
)
_QUOTES = {'"': '"', "'": "'", "“": "”", "`": "`"}


class ReactDialect(Dialect):
    name = "react"
    stop = ("\nObservation:",)
    reminder = (
        "To use a tool, write:\nThought: your reasoning\nAction: the tool's name\n"
        "Action Input: its arguments as a JSON object\n\n"
        "To answer, write:\nThought: your reasoning\nFinal Answer: the answer"
    )

    def tool_prompt(self, tools: Sequence[ToolSpec]) -> str:
        listed = "\n".join(f"{t.name}: {t.description} {describe_arguments(t)}" for t in tools)
        return (
            f"You have these tools:\n{listed}\n\n{self.reminder}\n\n"
            "Write one step and stop. A tool's result comes back as an Observation."
        )

    def written_thought(self, thought: str) -> str:
        return protect(thought)

    def render(self, step: Step, tools: Tools) -> Json:
        if step.answer is not None:
            return assistant(thought_line(step.thought), f"Final Answer: {protect(step.answer)}")
        (call,) = step.calls
        action = f"Action: {call.tool}\nAction Input: {dump(call.arguments)}"
        return assistant(thought_line(step.thought), action)

    def _read(self, text: str, message: Json, tools: Tools, cut_off: bool) -> Step:
        if not cut_off and (plain := _PLAIN.fullmatch(text)):
            thought = (plain["thought"] or "").strip()
            if plain["answer"]:
                return Step(thought=thought, answer=plain["answer"].strip())
            call = checked_call(find_tool(plain["tool"], tools), read_json(plain["input"])[0])
            return Step(thought=thought, calls=[call])
        text = visible_steps(text)
        parts = sections(text)
        labels = [part.label for part in parts]
        seen = labels.index("observation") if "observation" in labels else len(parts)
        acts = [i for i in range(seen) if labels[i] in ("action", "finalanswer")]
        if not acts:
            blob = _BLOB_START.search(text, 0, parts[seen - 1].end)
            if not blob:
                raise MalformedError("no_action", "The reply had no Action and no Final Answer.")
            step = _structured(text, blob.start(), tools)
            lead = re.sub(r"`{3}\w*\s*$", "", text[: blob.start()])
            step.thought = thought_of(lead, sections(lead))
            return step
        first = acts[0]
        answers = [i for i in acts if labels[i] == "finalanswer"]
        try:
            step = _step(text, parts[first:seen], tools, cut_off and seen == len(parts))
        except MalformedError as error:
            # `Action: None` before an answer means that no tool was needed.
            if error.cause != "no_action" or not answers or answers[0] == first:
                raise
            step = _step(text, parts[answers[0] : seen], tools, cut_off and seen == len(parts))
        step.thought = thought_of(text, parts[:first])
        step.invented_observation = seen < len(parts)
        return step


def describe_arguments(tool: ToolSpec) -> str:
    schema = {k: v for k, v in tool.parameters.items() if k not in ("type", "additionalProperties")}
    properties = schema.pop("properties", {})
    optional = [name for name in properties if name not in schema.get("required", [])]
    notes = [f"Arguments: {dump(properties)}"]
    notes += [f"Optional: {', '.join(optional)}"] if optional else []
    notes += [f"Definitions: {dump(schema['$defs'])}"] if "$defs" in schema else []
    return " ".join(notes)


def _step(text: str, parts: list[Section], tools: Tools, cut_off: bool) -> Step:
    head, *rest = parts
    if head.label == "finalanswer":
        # Labels belong to the answer unless the model has gone on to write more steps.
        went_on = any(part.label in ("thought", "actioninput", "finalanswer") for part in rest)
        if cut_off and not went_on:
            raise MalformedError("incomplete", "The answer was cut off.")
        answer = unprotect(text[head.body_start : head.end if went_on else parts[-1].end])
        if not answer:
            raise MalformedError("incomplete", "Nothing followed Final Answer.")
        return Step(answer=answer)
    if blob := _OBJECT_START.match(text, head.body_start):
        return _structured(text, blob.end(), tools)
    if inline := _INLINE_INPUT.match(text, head.body_start, head.end):
        rest.insert(0, Section("actioninput", inline.start(1), inline.end(), head.end))
        head = Section("action", head.start, head.body_start, inline.start(1))
    given = rest[0] if rest and rest[0].label == "actioninput" else None
    if cut_off and not rest:
        raise MalformedError("incomplete", "The reply ended before its Action Input.")
    line = text[head.body_start : head.end].strip().partition("\n")[0].strip(" *`\"'[]“”")
    if line.lower() == "final answer" and given:
        answer_part = Section("finalanswer", given.start, given.body_start, given.end)
        return _step(text, [answer_part, *rest[1:]], tools, cut_off)
    tool = _named_tool(line, tools)
    if given is None:
        return Step(calls=[checked_call(tool, {})])
    if start := _OBJECT_START.match(text, given.body_start):
        return Step(calls=[checked_call(tool, read_json(text, start.end())[0])])
    if cut_off and given is rest[-1]:
        raise MalformedError("incomplete", "The input was cut off.")
    return Step(calls=[_plain_call(tool, text[given.body_start : given.end].strip())])


def _named_tool(line: str, tools: Tools) -> ToolSpec:
    try:
        return find_tool(line, tools)
    except MalformedError:
        word = _LEADING_NAME.match(line)
        # A remark may follow the name; a second word may also make it another tool's name.
        if word and not re.match(r" \w+$", line[word.end() :]):
            return find_tool(word[0], tools)
        raise


def _plain_call(tool: ToolSpec, text: str) -> Call:
    if text.startswith("```"):
        if text.count("```") == 1:
            raise MalformedError("incomplete", "The input's code block is not closed.")
        text = unfence(text).strip().strip("`")
    elif text[:1] in _QUOTES:
        closer = _QUOTES[text[0]]
        if text[0] in '"“' and closer not in text[1:]:
            raise MalformedError("incomplete", "The input's quotation is not closed.")
        inside = text[1:-1]
        if len(text) > 1 and text.endswith(closer) and not re.search(rf"(?<!\\){closer}", inside):
            text = read_json(text)[0] if text[0] == '"' else inside
    return call_from_text(tool, text)


def _structured(text: str, start: int, tools: Tools) -> Step:
    blob, _ = read_json(text, start)
    name, value = str(blob.get("action", "")), blob.get("action_input")
    if name.lower() != "final answer":
        return Step(calls=[checked_call(find_tool(name, tools), value)])
    if value is None:
        raise MalformedError("invalid_arguments", "Final Answer needs an action_input.")
    return Step(answer=as_text(value))
