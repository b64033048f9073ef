"""Builds the request fields that make an engine's grammar enforce the form of a reply.

A grammar is sent as a *structural tag*: a tree of formats, which both engines compile.
"""

from collections.abc import Sequence

from reactune.core.json_values import dump
from reactune.core.trajectory import ToolSpec
from reactune.dialects.base import Dialect
from reactune.dialects.grammar_schemas import grammar_schema
from reactune.dialects.json_object import FINISH
from reactune_serve.base.json_values import Json

_TAGGED_SYNTAX = "hermes"
"""The name that `tool_parser` gives to JSON between `<tool_call>` and `</tool_call>`."""
_CALL_START = "<tool_call>"
_CALL_END = "</tool_call>"
_MAX_WHITESPACE = 24
"""The longest run of whitespace between the parts of JSON. It leaves room for indentation."""
_LINE_BREAK: Json = {"type": "regex", "pattern": "\\n?"}
"""Some chat templates put the parts of a call on lines of their own, and some do not."""
_THOUGHT: Json = {"type": "regex", "pattern": "([^<{ \\t\\r\\n][^<]*)?"}


def constraint(dialect: Dialect, tools: Sequence[ToolSpec], *, bare_input: bool = False) -> Json:
    """Return the fields that make each call fit its tool, or `{}` for `bracket` or no tools.

    With `bare_input`, a call's input is any one line of text instead of a JSON object.
    """
    if not tools or dialect.name == "bracket":
        return {}
    if dialect.name == "json":
        return {"structured_outputs": {"json": grammar_schema(_json_reply_schema(tools))}}
    if dialect.native:
        call = _tagged_call(tools, {tool.name for tool in tools})
        return _fields(_text_with_calls(_CALL_START, [call], only_one=False))
    tags = [
        _tag(f"Action: {tool.name}\nAction Input: ", _input_format(tool, bare_input), "")
        for tool in tools
    ]
    return _fields(_text_with_calls("Action:", tags, only_one=True))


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
    answer = _answer_format(rules)
    if not dialect.native or not tools:  # The rules about tools are about native calls.
        return _fields(answer)
    if rules.get("tool_choice") == "none":
        return _fields(answer or {"type": "any_text", "excludes": [_CALL_START]})
    if not rules or call_syntax != _TAGGED_SYNTAX:
        return {}
    return _fields(_reply_with_calls(tools, rules, answer, thoughts))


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
        calls = {"type": "plus", "content": _sequence(call, _LINE_BREAK)}
    if thoughts:
        calls = _sequence(_THOUGHT, calls)
    if answer and not choice:
        return _one_of([calls, answer])
    return calls


def _answer_format(rules: Json) -> Json | None:
    if "response_format" not in rules:
        return None
    return _ordered_json(rules["response_format"].get("schema", {"type": "object"}))


def _tagged_call(tools: Sequence[ToolSpec], strict_names: set[str]) -> Json:
    """Return the format of one call of any of `tools`, between its tags."""
    calls = []
    for tool in tools:
        schema = _arguments_schema(tool)
        if tool.name in strict_names:
            arguments = _ordered_json(schema)
        else:  # Its teacher kept to no order, and a fixed one would shut out optional arguments.
            arguments = _json(grammar_schema(schema, "any")) | {"any_order": True}
        calls.append(_tag(f'{{"name": {dump(tool.name)}, "arguments": ', arguments, "}"))
    return _tag(_CALL_START, _sequence(_LINE_BREAK, _one_of(calls), _LINE_BREAK), _CALL_END)


def _ordered_json(schema: Json) -> Json:
    """Return JSON with its keys in the schema's order, or with the required ones first."""
    orders = [grammar_schema(schema), grammar_schema(schema, "required_first")]
    distinct = {dump(order): order for order in orders}
    return _one_of([_json(order) for order in distinct.values()])


def _json(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": _MAX_WHITESPACE}


def _text_with_calls(trigger: str, tags: list[Json], *, only_one: bool) -> Json:
    """Return a format that allows free text up to `trigger`, and then only one of `tags`."""
    return {
        "type": "triggered_tags",
        "triggers": [trigger],
        "tags": tags,
        "stop_after_first": only_one,
    }


def _tag(begin: str, content: Json, end: str) -> Json:
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def _sequence(*elements: Json) -> Json:
    return {"type": "sequence", "elements": list(elements)}


def _one_of(elements: list[Json]) -> Json:
    if len(elements) == 1:
        return elements[0]
    return {"type": "or", "elements": elements}


def _fields(reply_format: Json | None) -> Json:
    if reply_format is None:
        return {}
    tag = {"type": "structural_tag", "format": reply_format}
    return {"structured_outputs": {"structural_tag": dump(tag)}}


def _input_format(tool: ToolSpec, bare_input: bool) -> Json:
    if bare_input:
        return {"type": "regex", "pattern": "[^\\n]*"}
    return _json(grammar_schema(_arguments_schema(tool)))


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
