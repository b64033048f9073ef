"""Translates between the content blocks of Anthropic's messages and chat messages."""

import json
from collections.abc import Iterator
from contextlib import suppress

from reactune_serve.base.ids import new_id
from reactune_serve.base.json_values import Json, loads
from reactune_serve.protocols.plain_chat import BUILT_IN_TOOL, NOT_TEXT, NotChatError, plain_text

_CHAT_BLOCKS = ("text", "tool_use", "tool_result", "thinking", "redacted_thinking")
# These end the types of the provider's own calls, such as `server_tool_use` and `mcp_tool_result`.
_BUILT_IN_ENDINGS = ("_tool_use", "_tool_result")
_ERROR_PREFIX = "Error:"


def read_message(message: Json) -> Iterator[Json]:
    """Yield a tool message for each result in a message, and then one message for the rest.

    Thinking is left out. Raises `NotChatError` for a file or for a tool that the provider ran.
    """
    role, blocks = message["role"], message["content"]
    if isinstance(blocks, str):
        yield {"role": role, "content": blocks}
        return
    _require_chat(blocks)
    results = _of_type(blocks, "tool_result")
    yield from map(_read_result, results)
    rest = _read_text_and_calls(role, blocks)
    if rest["content"] or not results:
        yield rest


def read_reply_blocks(blocks: list[Json]) -> Json:
    """Return a reply's text, calls and thinking as one message. Other blocks are left out."""
    message = _read_text_and_calls("assistant", blocks)
    thoughts = (block.get("thinking") for block in _of_type(blocks, "thinking"))
    if reasoning := "\n\n".join(filter(None, thoughts)):
        message["reasoning_content"] = reasoning
    return message


def write_blocks(message: Json) -> list[Json]:
    """Write a reply as blocks that Anthropic also accepts in the history of a later request."""
    blocks: list[Json] = []
    text = message["content"] or ""
    if text.strip():  # Anthropic refuses a blank text block.
        blocks.append({"type": "text", "text": text})
    for call in message.get("tool_calls") or ():
        # Anthropic refuses an id that is repeated or holds punctuation, as an engine's id may.
        block = {"type": "tool_use", "id": new_id("toolu_"), "name": call["function"]["name"]}
        blocks.append(block | {"input": _as_object(call["function"]["arguments"])})
    return blocks


def _require_chat(blocks: list[Json]) -> None:
    for block in blocks:
        if block["type"].endswith(_BUILT_IN_ENDINGS):
            raise NotChatError(BUILT_IN_TOOL)
        if block["type"] not in _CHAT_BLOCKS:
            raise NotChatError(NOT_TEXT)


def _of_type(blocks: list[Json], block_type: str) -> list[Json]:
    return [block for block in blocks if block["type"] == block_type]


def _read_text_and_calls(role: str, blocks: list[Json]) -> Json:
    texts = (block["text"] for block in _of_type(blocks, "text"))
    message: Json = {"role": role, "content": "\n".join(filter(None, texts))}
    if calls := _of_type(blocks, "tool_use"):
        message["tool_calls"] = [_read_call(call) for call in calls]
    return message


def _read_call(block: Json) -> Json:
    arguments = block.get("input") or {}
    if not isinstance(arguments, str):  # It is text only in a stream that broke off.
        arguments = json.dumps(arguments, ensure_ascii=False)
    function = {"name": block["name"], "arguments": arguments}
    return {"id": block.get("id"), "type": "function", "function": function}


def _read_result(block: Json) -> Json:
    text = plain_text(block.get("content"))
    # Plain chat has no mark for a failed call, so the student must see it in the text.
    if block.get("is_error") and not text.startswith(_ERROR_PREFIX):
        text = f"{_ERROR_PREFIX} {text}".rstrip()
    return {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": text}


def _as_object(arguments: str) -> Json:
    """Parse a call's arguments. A block can hold only an object, so all else becomes `{}`."""
    with suppress(ValueError):
        if isinstance(value := loads(arguments), dict):
            return value
    return {}
