"""Reads content that is a list of *blocks*: pieces of text, reasoning, calls and results.

Providers and SDKs differ in the names of the blocks, and hardly in anything else. A block says what
it is in a `type`, or by the one key under which it keeps its fields.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from reactune.core.json_values import as_text
from reactune.dialects.messages import BadRecordError
from reactune.importers.shapes.calls import is_call, read_call, read_own_result, read_result
from reactune.importers.shapes.common import decode_if_json, extract_text, make_assistant_message
from reactune.importers.shapes.keys import pick, pick_text, plain_fields, plain_name
from reactune.importers.shapes.roles import CALL_TYPE, RESULT_TYPE
from reactune_serve.base.json_values import Json

_Kind = Literal["text", "system", "reasoning", "call", "result", "marker", "unknown"]

_TYPE_KEYS = ("type", "partkind", "blocktype", "kind")
_TEXT_KEYS = ("text", "content", "value", "refusal")
_REASONING_KEYS = ("thinking", "reasoning", "text", "content", "value")
_REASONING = re.compile(r"reasoning|thinking|thought")
_MEDIA = re.compile(r"image|audio|video|file|document")
_MARKER = re.compile(r"step(start|finish)|tooladdition|cachepoint|snapshot|patch|source.*")
"""Blocks that hold nothing which the model read or wrote."""
_NAMED_CALL_PREFIX = "tool-"
"""The Vercel AI SDK puts the tool's name into the type, after this."""


def holds_blocks(content: Any) -> bool:
    """Return whether a message's content is a list that has more than typed pieces of text."""
    if not isinstance(content, list):
        return False
    for block in content:
        kind, _ = _classify(block)
        is_untyped_text = kind == "text" and isinstance(block, dict) and len(block) == 1
        if is_untyped_text or kind in ("call", "result", "reasoning", "marker"):
            return True
    return False


def read_blocks(role: str, blocks: list[Any]) -> Iterator[Json]:
    """Yield the chat messages for the blocks of one message. Each result is a tool message."""
    pieces = _Pieces(role)
    for block in blocks:
        kind, body = _classify(block)
        if pieces.results and kind not in ("call", "result"):
            yield from pieces.take_messages()  # The tools have run, so this starts another reply.
        if kind == "call":
            name = str(body.get("type", "")).removeprefix(_NAMED_CALL_PREFIX)
            pieces.calls.append(read_call(body, name))
            pieces.results += filter(None, [read_own_result(body)])
        elif kind == "result":
            pieces.results.append(read_result(body))
            yield from pieces.take_messages(keep_text=role != "assistant")
        elif kind == "reasoning":
            pieces.reasoning.append(pick_text(body, _REASONING_KEYS) or "")
        elif kind == "system":
            yield {"role": "system", "content": extract_text(pick(body, _TEXT_KEYS))}
        elif kind == "text":
            pieces.texts.append(extract_text(pick(body, _TEXT_KEYS)))
        elif kind == "unknown":
            name = pick_text(plain_fields(body), _TYPE_KEYS) or min(body, default="nothing")
            raise BadRecordError(f"a message has a part of type {name}, not text")
    yield from pieces.take_messages()


@dataclass
class _Pieces:
    """The blocks of a message that have been read, and are in no chat message yet."""

    role: str
    texts: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)

    def take_messages(self, keep_text: bool = False) -> list[Json]:
        """Return the messages so far. A user's text is kept back until all results are out."""
        messages = []
        if self.calls or (self.role == "assistant" and (self.texts or self.reasoning)):
            messages.append(make_assistant_message(self.texts, self.calls, self.reasoning))
            self.texts, self.reasoning, self.calls = [], [], []
        messages += self.results
        self.results = []
        if self.texts and not keep_text:
            messages.append({"role": self.role, "content": "\n".join(self.texts)})
            self.texts = []
        return messages


def _classify(block: Any) -> tuple[_Kind, Json]:
    """Return what a block is, and the object that holds its fields."""
    if not isinstance(block, dict):
        return "text", {"text": as_text(block)}
    fields = plain_fields(block)
    for key, value in fields.items():
        if value and isinstance(value, dict) and (kind := _kind_of_type(key)):
            return kind, value
    type_name = pick_text(fields, _TYPE_KEYS) or ""
    if kind := _kind_of_type(plain_name(type_name)):
        inner = decode_if_json(fields.get("value")) if kind == "call" else None
        return kind, inner if isinstance(inner, dict) else block
    if fields.get("thought") is True:
        return "reasoning", block
    has_call_id = type_name != "text" and any(key.endswith("callid") for key in fields)
    if type_name.startswith(_NAMED_CALL_PREFIX):
        return "call", block
    if is_call(block) and (has_call_id or "arguments" in fields or "tool" in type_name):
        return "call", block
    if has_call_id:
        return "result", block
    if _MEDIA.search(type_name) or pick(block, _TEXT_KEYS) is None:
        return "unknown", block
    return "text", block


def _kind_of_type(name: str) -> _Kind | None:
    if RESULT_TYPE.search(name) or name == "retryprompt":
        return "result"
    if CALL_TYPE.search(name):
        return "call"
    if _REASONING.search(name):
        return "reasoning"
    if name == "systemprompt":
        return "system"
    if _MARKER.fullmatch(name):
        return "marker"
    return None
