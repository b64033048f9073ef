"""Builds the request fields that make an engine's grammar enforce the form of a reply."""

from collections.abc import Sequence

from reactune.core.json_values import dump
from reactune.core.trajectory import Step, ToolSpec
from reactune.dialects.base import Dialect
from reactune.dialects.formats import (
    exactly,
    grammar_fields,
    json_value,
    one_of,
    ordered_json,
    regex,
    repeated,
    sequence,
    tag,
)
from reactune.dialects.grammar_schemas import grammar_schema
from reactune.dialects.json_object import FINISH
from reactune.dialects.terse import TERSE
from reactune.dialects.terse_grammar import terse_reply
from reactune_serve.base.json_values import Json

_TAGGED_SYNTAX = "hermes"
"""The name that `tool_parser` gives to JSON between `<tool_call>` and `</tool_call>`."""
_CALL_START = "<tool_call>"
_CALL_END = "</tool_call>"
_LINE_BREAK = regex("\\n?")
"""Some chat templates put the parts of a call on lines of their own, and some do not."""
_THOUGHT = regex("([^<{ \\t\\r\\n][^<]*)?")


def constraint(dialect: Dialect, tools: Sequence[ToolSpec], *, bare_input: bool = False) -> Json:
    """Return the fields that make each call fit its tool, or `{}` for `bracket` or no tools.

    With `bare_input`, a call's input is any one line of text instead of a JSON object.
    """
    if not tools or dialect.name == "bracket":
        return {}
    if dialect is TERSE:
        return grammar_fields(terse_reply(tools, {}, thoughts=True))
    if dialect.name == "json":
        return {"structured_outputs": {"json": grammar_schema(_json_reply_schema(tools))}}
    if dialect.native:
        call = _tagged_call(tools, {tool.name for tool in tools})
        return grammar_fields(_text_with_calls(_CALL_START, [call], only_one=False))
    tags = [
        tag(f"Action: {tool.name}\nAction Input: ", _input_format(tool, bare_input), "")
        for tool in tools
    ]
    return grammar_fields(_text_with_calls("Action:", tags, only_one=True))


def rules_constraint(
    dialect: Dialect,
    tools: Sequence[ToolSpec],
    rules: Json,
    *,
    call_syntax: str | None = _TAGGED_SYNTAX,
    thoughts: bool = False,
) -> Json:
    """Return the fields that enforce a request's rules, or `{}` if no grammar can or need do so.

    `call_syntax` is what `tool_parser` says of the student's chat template. `thoughts` says that
    the student learnt to write text before a call. Only then may text start a reply that has to
    be a call or JSON, because after such text the grammar leaves it no choice but a call.
    """
    if dialect is TERSE and rules:
        return grammar_fields(terse_reply(tools, rules, thoughts=thoughts))
    answer = _answer_format(rules)
    if not dialect.native or not tools:  # The rules about tools are about native calls.
        return grammar_fields(answer)
    if rules.get("tool_choice") == "none":
        return grammar_fields(answer or {"type": "any_text", "excludes": [_CALL_START]})
    if not rules or call_syntax != _TAGGED_SYNTAX:
        return {}
    return grammar_fields(_reply_with_calls(tools, rules, answer, thoughts))


def exact_tagged_calls(step: Step, call_syntax: str | None) -> Json | None:
    """Return the format of exactly this step's native calls, or None for an unknown syntax."""
    if call_syntax != _TAGGED_SYNTAX:
        return None
    parts = []
    if step.thought:
        parts += [exactly(step.thought), _LINE_BREAK]
    for call in step.calls:
        body = exactly(dump({"name": call.tool, "arguments": call.arguments}))
        parts += [exactly(_CALL_START), _LINE_BREAK, body, _LINE_BREAK, exactly(_CALL_END)]
        parts.append(_LINE_BREAK)
    return sequence(*parts[:-1])


def _reply_with_calls(
    tools: Sequence[ToolSpec], rules: Json, answer: Json | None, thoughts: bool
) -> Json | None:
    """Return the format of a reply that may be calls, or None if the chosen tool is unknown."""
    choice = rules.get("tool_choice")
    only_one = rules.get("parallel_tool_calls") is False
    if isinstance(choice, dict):
        tools = [tool for tool in tools if tool.name == choice["name"]]
        only_one = True
    if not tools:
        return None
    call = _tagged_call(tools, set(rules.get("strict_tools", ())))
    if not choice and not answer:
        return _text_with_calls(_CALL_START, [call], only_one=only_one)
    calls = call
    if not only_one:
        calls = repeated(sequence(call, _LINE_BREAK))
    if thoughts:
        calls = sequence(_THOUGHT, calls)
    if answer and not choice:
        return one_of([calls, answer])
    return calls


def _answer_format(rules: Json) -> Json | None:
    if "response_format" not in rules:
        return None
    return ordered_json(rules["response_format"].get("schema", {"type": "object"}))


def _tagged_call(tools: Sequence[ToolSpec], strict_names: set[str]) -> Json:
    """Return the format of one call of any of `tools`, between its tags."""
    calls = []
    for tool in tools:
        schema = _arguments_schema(tool)
        if tool.name in strict_names:
            arguments = ordered_json(schema)
        else:  # Its teacher kept to no order, and a fixed one would shut out optional arguments.
            arguments = json_value(grammar_schema(schema, "any")) | {"any_order": True}
        calls.append(tag(f'{{"name": {dump(tool.name)}, "arguments": ', arguments, "}"))
    return tag(_CALL_START, sequence(_LINE_BREAK, one_of(calls), _LINE_BREAK), _CALL_END)


def _text_with_calls(trigger: str, tags: list[Json], *, only_one: bool) -> Json:
    """Return a format that allows free text up to `trigger`, and then only one of `tags`."""
    return {
        "type": "triggered_tags",
        "triggers": [trigger],
        "tags": tags,
        "stop_after_first": only_one,
    }


def _input_format(tool: ToolSpec, bare_input: bool) -> Json:
    if bare_input:
        return regex("[^\\n]*")
    return json_value(grammar_schema(_arguments_schema(tool)))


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
