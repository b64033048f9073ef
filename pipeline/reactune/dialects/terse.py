"""The student's own dialect, which spends few tokens on labels, quotes and braces.

    // A thought, if there is one.
    lookup(select="date", where={"rank": "89th"})

A reply with no call is the answer, with no label. No client sees this dialect, because
`prompts/translation.py` translates it.
"""

import re
from collections.abc import Sequence

from reactune.core.json_values import dump
from reactune.core.trajectory import Call, Step, ToolSpec
from reactune.dialects.base import Dialect, MalformedError, Tools, assistant_message
from reactune.dialects.calls import checked_call, find_tool, read_json
from reactune.dialects.terse_results import with_tables
from reactune_serve.base.json_values import Json

THOUGHT_MARK = "//"
"""Each line of a thought starts with this."""
THOUGHT_LINES = re.compile(rf"(?:{THOUGHT_MARK}[^\n]*+(?:\n|\Z))*+")
PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*+")
"""A name of a tool or of an argument that needs no quotes. Any other is a JSON string."""

_ESCAPE = "\\"
"""This goes before an answer that would otherwise be read as a thought or a call."""
_NAME = rf'(?P<name>{PLAIN_NAME.pattern}|"(?:[^"\\\n]|\\.)*+")'
_CALL_START = re.compile(rf"\s*+{_NAME}\(")
_CALL_ON_LATER_LINE = re.compile(rf"\n{_NAME}\(")
_KEY = re.compile(rf"\s*+{_NAME}\s*+=")
_CALL_END = re.compile(r"\s*+\)")
_AFTER_VALUE = re.compile(r"\s*+(?:,|(?=\)))")


class TerseDialect(Dialect):
    """Writes a call as `name(key=value)` with JSON values, and an answer as it is."""

    name = "terse"
    reminder = ""
    """A student knows this dialect from training, so it is never explained."""

    def tool_prompt(self, tools: Sequence[ToolSpec]) -> str:
        """Return an empty string, because a student of this dialect has absorbed its prompt."""
        return ""

    def observation(self, text: str) -> str:
        """Return a result with no label, and with its lists of records written as tables."""
        return with_tables(text)

    def written_thought(self, thought: str) -> str:
        """Return the thought with the mark before each line but the first."""
        return thought.strip().replace("\n", f"\n{THOUGHT_MARK} ")

    def render(self, step: Step, tools: Tools) -> Json:
        """Return the message for a step, with each of its calls on one line."""
        thought = self.written_thought(step.thought)
        if thought:
            thought = f"{THOUGHT_MARK} {thought}"
        if step.answer is None:
            return assistant_message(thought, *(_write_call(call, tools) for call in step.calls))
        answer = step.answer.strip()
        if answer.startswith((_ESCAPE, THOUGHT_MARK)) or _has_call(answer, tools):
            answer = _ESCAPE + answer
        return assistant_message(thought, answer)

    def _parse_step(self, text: str, message: Json, tools: Tools, cut_off: bool) -> Step:
        text = text.strip()
        start = action_start(text)
        lines = text[:start].split("\n")
        thought = "\n".join(line.removeprefix(THOUGHT_MARK).removeprefix(" ") for line in lines)
        thought, action = thought.strip(), text[start:].strip()
        if _CALL_START.match(action):
            return Step(thought=thought, calls=_read_calls(action, tools))
        if not action.startswith(_ESCAPE) and _has_call(action, tools):
            raise MalformedError("no_action", "Text stood before a call.")
        answer = action.removeprefix(_ESCAPE).strip()
        if not answer:
            raise MalformedError("no_action", "The reply had no call and no answer.")
        if cut_off:
            raise MalformedError("incomplete", "The answer was cut off.")
        return Step(thought=thought, answer=answer)


TERSE = TerseDialect()


def action_start(text: str) -> int:
    """Return where the calls or the answer of a reply start, after its thought."""
    thought = THOUGHT_LINES.match(text)
    assert thought  # The pattern also matches an empty string.
    return thought.end()


def write_name(name: str) -> str:
    """Return the name of a tool or of an argument as it stands in a call."""
    return name if PLAIN_NAME.fullmatch(name) else dump(name)


def _write_call(call: Call, tools: Tools) -> str:
    """Write the arguments in the order of the schema, which is the order that a grammar allows."""
    schema = next((tool.parameters for tool in tools or () if tool.name == call.tool), {})
    listed = [name for name in schema.get("properties", ()) if name in call.arguments]
    names = dict.fromkeys([*listed, *call.arguments])
    arguments = ", ".join(f"{write_name(name)}={dump(call.arguments[name])}" for name in names)
    return f"{write_name(call.tool)}({arguments})"


def _has_call(text: str, tools: Tools) -> bool:
    """Return whether a text starts like a call, or calls one of `tools` on a later line."""
    names = {write_name(tool.name) for tool in tools or ()}
    later_calls = _CALL_ON_LATER_LINE.finditer(text)
    return bool(_CALL_START.match(text)) or any(call["name"] in names for call in later_calls)


def _read_name(match: re.Match[str]) -> str:
    name = match["name"]
    if name.startswith('"'):
        name, _ = read_json(name)
    return name


def _read_calls(text: str, tools: Tools) -> list[Call]:
    calls = []
    position = 0
    while position < len(text):
        start = _CALL_START.match(text, position)
        if not start:
            raise MalformedError("invalid_arguments", "Text followed a call.")
        tool = find_tool(_read_name(start), tools)
        arguments, position = _read_arguments(text, start.end())
        calls.append(checked_call(tool, arguments))
    return calls


def _read_arguments(text: str, position: int) -> tuple[Json, int]:
    """Return the arguments that start at `position`, and the index after the call's bracket."""
    arguments: Json = {}
    while True:
        if end := _CALL_END.match(text, position):
            return arguments, end.end()
        key = _expect(_KEY, text, position)
        name = _read_name(key)
        if name in arguments:
            raise MalformedError("invalid_arguments", "An argument was given twice.")
        arguments[name], position = read_json(text, key.end())
        position = _expect(_AFTER_VALUE, text, position).end()


def _expect(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    if match := pattern.match(text, position):
        return match
    if ")" not in text[position:]:
        raise MalformedError("incomplete", "The call was cut off.")
    raise MalformedError("invalid_arguments", "A call is written as name(key=value).")
