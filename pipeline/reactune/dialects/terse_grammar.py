"""Builds the grammar of a reply in the terse dialect, from the tools and a request's rules."""

from collections.abc import Sequence

from reactune.core.trajectory import ToolSpec
from reactune.dialects import formats
from reactune.dialects.formats import exactly, one_of, optional, regex, sequence
from reactune.dialects.grammar_schemas import grammar_schema
from reactune.dialects.terse import THOUGHT_MARK, write_name
from reactune_serve.base.json_values import Json

_THOUGHT = optional(formats.repeated(regex(rf"{THOUGHT_MARK}[^\n]*\n")))
_REST = r"([^\n]|\n)*"
_TEXT_ANSWER = regex(
    rf"[^A-Za-z_/ \t\r\n]{_REST}|/([^/]{_REST})?"
    rf"|[A-Za-z_][A-Za-z0-9_.\-]*([^A-Za-z0-9_.(\-]{_REST})?"
)
"""Any text that does not start like a thought or a call."""


def terse_reply(tools: Sequence[ToolSpec], rules: Json, *, thoughts: bool) -> Json | None:
    """Return the format of a reply that fits the tools and obeys `rules`.

    Returns None if the rules choose an unknown tool. A thought is allowed only with `thoughts`.
    """
    choice = rules.get("tool_choice")
    only_one = rules.get("parallel_tool_calls") is False
    if isinstance(choice, dict):
        tools = [tool for tool in tools if tool.name == choice["name"]]
        only_one = True
    actions = []
    if tools and choice != "none":
        call = one_of([_call(tool, tool.name in rules.get("strict_tools", ())) for tool in tools])
        if not only_one:
            call = sequence(call, optional(formats.repeated(sequence(exactly("\n"), call))))
        actions.append(call)
    if choice in (None, "none"):
        actions.append(_answer(rules))
    if not actions:
        return None
    if thoughts:
        return sequence(_THOUGHT, one_of(actions))
    return one_of(actions)


def _answer(rules: Json) -> Json:
    if "response_format" not in rules:
        return _TEXT_ANSWER
    return formats.ordered_json(rules["response_format"].get("schema", {"type": "object"}))


def _call(tool: ToolSpec, is_strict: bool) -> Json:
    start = exactly(f"{write_name(tool.name)}(")
    schema = grammar_schema({"type": "object"} | tool.parameters)
    if schema.get("properties"):
        return sequence(start, _arguments(schema, is_strict), exactly(")"))
    if schema.get("additionalProperties") is False or "properties" in tool.parameters:
        return sequence(start, exactly(")"))
    return sequence(start, regex(r"[^\n]*\)"))  # Its schema names no arguments.


def _arguments(schema: Json, is_strict: bool) -> Json:
    """Return the arguments in the schema's order. Only those after the first have a comma."""
    definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}

    def argument(name: str, separator: str) -> Json:
        value_schema = schema["properties"][name] | definitions
        value = formats.json_value(grammar_schema(value_schema, "any")) | {"any_order": True}
        if is_strict:
            value = formats.ordered_json(value_schema)
        return sequence(exactly(f"{separator}{write_name(name)}="), value)

    names, required = list(schema["properties"]), schema["required"]
    later = [argument(name, ", ") for name in names]
    for index, name in enumerate(names):
        if name not in required:
            later[index] = optional(later[index])
    starts = []
    for index, name in enumerate(names):
        starts.append(sequence(argument(name, ""), *later[index + 1 :]))
        if name in required:
            return one_of(starts)
    return optional(one_of(starts))
