"""Reads a call that a reply writes in markup of its own: JSON, tags, a fence or call syntax.

This looks at one text. Whether the text *is* a call, and not an answer that shows some code, is
decided from the whole conversation in `text_calls`.
"""

import ast
import re
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from reactune.core.json_values import as_text, dump
from reactune.dialects.calls import UNNAMED_PARAMETER
from reactune.dialects.labels import unfence
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune.importers.shapes import decode_if_json, make_tool_call
from reactune.importers.shapes.calls import is_call, read_call
from reactune_serve.base.json_values import Json, loads

UNNAMED_TOOL = "action"
"""The tool's name for a command that names none."""

Markup = Literal["label", "action_tag", "json", "object", "syntax", "tag", "fence", "none"]

_THOUGHT_LABEL = re.compile(r"\A\W{0,4}(?:thought|think|思考|想法) ?\d{0,4}\W{0,2}[:：]\**", re.I)
_ACTION_LABEL = re.compile(r"^[ *#]{0,4}(?:action|act) ?\d{0,4}\**[:：]\**\s*", re.I | re.M)
_ANSWER_LABEL = re.compile(r"^[ *#]{0,4}(?:final[ _]?answer|answer)\**[:：]\**\s*", re.I | re.M)
_NAME = r"[^\W\d][\w.-]{0,127}"
_CALL_SYNTAX = re.compile(rf"(?P<name>{_NAME}) ?\((?P<input>.*)\)", re.DOTALL)
_FENCE = re.compile(r"^[ \t]*`{3,}[ \t]*(?P<language>[\w+-]*)[ \t]*$", re.MULTILINE)
_CLOSING_TAG = re.compile(r"</(?P<name>[A-Za-z][\w.-]{0,63})>\Z")
_OPENING_TAG = re.compile(r"\s*<(?P<name>[A-Za-z][\w.-]{0,63})>")
_ATTRIBUTE = re.compile(r'([\w-]{1,64})="([^"]*)"')
_TAG = re.compile(r'<(?P<name>[A-Za-z][\w.-]{0,63})(?P<attributes>(?: [\w-]{1,64}="[^"]*")*) ?/?>')
_NAMELESS_TAG = re.compile(r"(?:use_|call_)?(?:tool|function|action|api|command)(?:_call|_use)?")
_BLOCK_END = re.compile(r"</[A-Za-z][\w.-]{0,63}>|^```$", re.MULTILINE)
_COMMAND_KEYS = ("command", "commands", "action", "actions", "tool")
_THOUGHT_KEYS = ("thought", "thoughts", "reasoning", "analysis", "plan")
_END_MARK = re.compile(r"(?:<end_(?:code|action)>|<\|[\w ]{1,32}\|>|<｜[^｜]{1,32}｜>)\s*\Z")
_VALUE_START = re.compile(r"(?:^|(?<=[>\]:：]))[ \t]*(?=[\[{])", re.MULTILINE)
_TRAILING_MARKUP = re.compile(r"(?:\s*(?:```\w*|\[TOOL_CALLS\]|<[^<>\n]{1,32}>)){0,4}\s*\Z")
_ANSWER_TAGS = ("answer", "final_answer", "solution", "response")
_THOUGHT_TAGS = ("think", "thinking", "thought", "reasoning")
_ANSWER_ACTIONS = ("answer", "final_answer", "finish", "none")
_MAX_CALLS_IN_A_ROW = 16
_MAX_VALUE_STARTS = 16
_MAX_SYNTAX_LENGTH = 100_000
_MARKUP_LOOKBEHIND = 200


class WrittenCalls(NamedTuple):
    """The calls in a reply, and the text before them."""

    markup: Markup
    thought: str
    calls: list[Json]

    @property
    def tools(self) -> set[str]:
        """Return the names of the called tools."""
        return {call["function"]["name"] for call in self.calls}


def read_written_calls(text: str) -> WrittenCalls | None:
    """Return the calls that the text may hold, or None if nothing in it looks like one."""
    text = _END_MARK.sub("", text.strip()).strip()
    if label := _find_action_label(text):
        calls = _read_action(text[label.end() :].strip())
        return WrittenCalls("label", _clean(text[: label.start()]), calls) if calls else None
    for read in (_read_json_calls, _read_command_object, _read_tag, _read_fence, _read_last_line):
        if written := read(text):
            # A reply may make several calls, one right after another.
            for _ in range(_MAX_CALLS_IN_A_ROW):
                earlier = read(written.thought.strip())
                if not earlier or (earlier.markup == "fence" and earlier.tools != written.tools):
                    break
                written = _join(earlier, written)
            return written._replace(thought=_clean(written.thought))
    return None


def read_calls_before_prose(text: str) -> WrittenCalls | None:
    """Return the call in a tag or a fence that some words follow. They join the thought."""
    ends = [match.end() for match in _BLOCK_END.finditer(text)]
    written = read_written_calls(text[: ends[-1]]) if ends else None
    if written is None:
        return None
    return written._replace(thought=f"{written.thought}\n{text[ends[-1] :].strip()}".strip())


def _join(first: WrittenCalls, second: WrittenCalls) -> WrittenCalls:
    """Return both as one reply. Blocks of code in one language are one script."""
    if first.markup != "fence":
        return first._replace(calls=first.calls + second.calls)
    inputs = (loads(each.calls[0]["function"]["arguments"]) for each in (first, second))
    code = "\n".join(as_text(each.get(UNNAMED_PARAMETER, "")) for each in inputs)
    return first._replace(calls=[_make_text_call(min(first.tools), code)])


def whole_text_as_call(text: str) -> WrittenCalls:
    """Return a call whose input is the whole text, for a reply that is known to be a command."""
    return WrittenCalls("none", "", [_make_text_call(UNNAMED_TOOL, text.strip())])


def read_written_answer(text: str) -> str:
    """Return an answer without the label or the tag that marks it, and without what precedes it."""
    label = _ANSWER_LABEL.search(text)
    if label and ("final" in label[0].lower() or not label.start() or _THOUGHT_LABEL.match(text)):
        return text[label.end() :].strip() or text
    tag = _split_last_tag(text.strip())
    if tag and tag.name.lower() in _ANSWER_TAGS:
        return tag.inside.strip()
    if label := _find_action_label(text):
        call = _CALL_SYNTAX.fullmatch(text[label.end() :].strip())
        if call and call["name"].lower() in _ANSWER_ACTIONS:
            return call["input"].strip() or text
    return text


def _find_action_label(text: str) -> re.Match[str] | None:
    """Return the first `Action:` label that is outside a fenced block."""
    label = _ACTION_LABEL.search(text)
    if label and text.count("```", 0, label.start()) % 2 == 0:
        return label
    return None


def _clean(thought: str) -> str:
    return _THOUGHT_LABEL.sub("", thought.strip()).strip()


def _make_text_call(tool: str, text: str) -> Json:
    return make_tool_call(tool, {UNNAMED_PARAMETER: text} if text else {})


def _read_action(text: str) -> list[Json]:
    """Return the calls in what follows an `Action:` label. There are none if it is an answer."""
    first_line, _, rest = text.partition("\n")
    first_line = first_line.strip(" *")
    if not text or re.split(r"[(\s]", first_line.lower())[0] in _ANSWER_ACTIONS:
        return []
    if written := _read_json_calls(text):
        return written.calls
    if fence := _read_fence(text):
        if re.fullmatch(_NAME, first_line):
            fence.calls[0]["function"]["name"] = first_line
        return fence.calls
    calls = _read_syntax(text) or _read_syntax(first_line.strip("`"))
    if calls:
        return calls
    if re.fullmatch(_NAME, first_line) and rest.lstrip().startswith("{"):
        return [make_tool_call(first_line, rest.strip())]
    return [_make_text_call(UNNAMED_TOOL, text)]


def _read_json_calls(text: str) -> WrittenCalls | None:
    """Read an object with a tool's name and arguments, or a list of them, that ends the text."""
    for _, start in zip(range(_MAX_VALUE_STARTS), _VALUE_START.finditer(text), strict=False):
        try:
            value, end = read_value(text, start.end())
        except ValueSyntaxError:
            continue
        items = value if isinstance(value, list) else [value]
        if items and all(map(is_call, items)) and _TRAILING_MARKUP.match(text, end):
            calls = [read_call(item) for item in items]
            return WrittenCalls("json", _without_trailing_markup(text[: start.start()]), calls)
    return None


def _read_command_object(text: str) -> WrittenCalls | None:
    """Read a reply that is one JSON object, with what to do under a key such as `command`."""
    reply = decode_if_json(unfence(text))
    keys = [key for key in _COMMAND_KEYS if isinstance(reply, dict) and reply.get(key)]
    if not keys:
        return None
    command = reply[keys[0]]
    thought = " ".join(as_text(reply[key]) for key in _THOUGHT_KEYS if reply.get(key))
    if is_call(command):
        call = read_call(command)
    elif isinstance(command, str) and re.fullmatch(_NAME, command):
        if command.lower() in _ANSWER_ACTIONS:
            return None
        left_out = (keys[0], *_THOUGHT_KEYS)
        call = make_tool_call(command, {key: reply[key] for key in reply if key not in left_out})
    else:
        call = make_tool_call(UNNAMED_TOOL, {keys[0]: command})
    return WrittenCalls("object", thought, [call])


def _without_trailing_markup(text: str) -> str:
    markup = _TRAILING_MARKUP.search(text, max(0, len(text) - _MARKUP_LOOKBEHIND))
    if markup is None or "</" in markup[0]:
        return text
    return text[: markup.start()]


class _Tag(NamedTuple):
    before: str
    name: str
    inside: str
    attributes: Json


def _split_last_tag(text: str) -> _Tag | None:
    """Return the element with which the text ends, or None if it ends with none."""
    if text.endswith("/>") and (empty := _TAG.fullmatch(text, max(0, text.rfind("<")))):
        return _Tag(text[: empty.start()], empty["name"], "", _read_attributes(empty))
    closing = _CLOSING_TAG.search(text, max(0, len(text) - _MARKUP_LOOKBEHIND))
    if closing is None:
        return None
    start = max(text.rfind(f"<{closing['name']}{after}", 0, closing.start()) for after in "> ")
    opening = _TAG.match(text, start) if start >= 0 else None
    if opening is None:
        return None
    inside = text[opening.end() : closing.start()]
    return _Tag(text[:start], closing["name"], inside, _read_attributes(opening))


def _read_attributes(tag: re.Match[str]) -> Json:
    return dict(_ATTRIBUTE.findall(tag["attributes"]))


def _read_tag(text: str) -> WrittenCalls | None:
    """Read `<tool>input</tool>`, or `<tool><name>value</name></tool>`."""
    tag = _split_last_tag(text)
    if tag is None or tag.name.lower() in (*_ANSWER_TAGS, *_THOUGHT_TAGS):
        return None
    if tag.name.lower() == "action" and (calls := _read_action(tag.inside.strip())):
        return WrittenCalls("action_tag", tag.before, calls)
    name, arguments = tag.name, dict(tag.attributes)
    if _NAMELESS_TAG.fullmatch(name):
        name = arguments.pop("name", name)
    inside = _read_child_tags(tag.inside) or decode_if_json(tag.inside)
    if isinstance(inside, dict):
        arguments |= inside
    elif tag.inside.strip():
        arguments[UNNAMED_PARAMETER] = tag.inside.strip()
    call = read_call(arguments) if is_call(arguments) else make_tool_call(name, arguments)
    return WrittenCalls("tag", tag.before, [call])


def _read_child_tags(text: str) -> Json:
    """Return the text of each element by its name, or nothing if there is text between them."""
    values: Json = {}
    position = 0
    while opening := _OPENING_TAG.match(text, position):
        closing = f"</{opening['name']}>"
        end = text.find(closing, opening.end())
        if end < 0 or opening["name"] in values:
            return {}
        values[opening["name"]] = text[opening.end() : end].strip("\n")
        position = end + len(closing)
    return {} if text[position:].strip() else values


def _read_fence(text: str) -> WrittenCalls | None:
    """Read the fenced block that ends the text. Its language names the tool."""
    fences = list(_FENCE.finditer(text))
    if len(fences) < 2 or fences[-1].end() != len(text):
        return None
    opening, closing = fences[-2:]
    code = text[opening.end() : closing.start()].strip("\n")
    before = text[: opening.start()].strip()
    call = _make_text_call(opening["language"] or UNNAMED_TOOL, code)
    if code.startswith("tool_call(") and re.fullmatch(_NAME, before) and _read_syntax(code):
        (call,) = _read_syntax(code)  # ChatGLM writes the tool's name alone above this.
        call["function"]["name"], before = before, ""
    return WrittenCalls("fence", before, [call])


def _read_last_line(text: str) -> WrittenCalls | None:
    before, _, last_line = text.rpartition("\n")
    calls = _read_syntax(last_line.strip(" `"))
    return WrittenCalls("syntax", before, calls) if calls else None


def _read_syntax(text: str) -> list[Json]:
    """Read `tool(name=value)`, a list of such calls, or `tool(any text)`. Nothing is evaluated."""
    if len(text) > _MAX_SYNTAX_LENGTH:
        return []
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        tree = ast.parse(text, mode="eval").body
        nodes = tree.elts if isinstance(tree, ast.List) else [tree]
        return [_read_python_call(node) for node in nodes]
    call = _CALL_SYNTAX.fullmatch(text)
    return [_make_text_call(call["name"], call["input"].strip())] if call else []


def _read_python_call(node: ast.expr) -> Json:
    if not isinstance(node, ast.Call) or not re.fullmatch(_NAME, ast.unparse(node.func)):
        raise ValueError("not a call")
    arguments: Any = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
    if node.args:
        (value,) = map(ast.literal_eval, node.args)  # Several have no names, so they stay text.
        arguments |= value if isinstance(value, dict) else {UNNAMED_PARAMETER: value}
    return make_tool_call(ast.unparse(node.func), dump(arguments))
