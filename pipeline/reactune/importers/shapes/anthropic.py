"""Converts Anthropic's messages, in which calls, results and thinking are blocks of `content`."""

from collections.abc import Iterator

from reactune.importers.shapes.common import (
    extract_text,
    make_assistant_message,
    make_tool_call,
    normalize_role,
)
from reactune_serve.base.json_values import Json

# A type may have a prefix, as `server_tool_use` has.
_BLOCK_TYPE_ENDINGS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "tool_addition")


def matches(message: Json) -> bool:
    """Return whether the message has a content block of a type that only Anthropic uses."""
    blocks = message.get("content")
    if not isinstance(blocks, list):
        return False
    block_types = (str(block.get("type")) for block in blocks if isinstance(block, dict))
    return any(block_type.endswith(_BLOCK_TYPE_ENDINGS) for block_type in block_types)


def convert(message: Json) -> Iterator[Json]:
    """Yield a tool message for each result block, and a message for the text and the calls."""
    role = normalize_role(message["role"])
    texts: list[str] = []
    calls: list[Json] = []
    reasoning: list[str] = []
    for block in message["content"]:
        block_type = block["type"]
        if block_type.endswith("tool_use"):
            calls.append(make_tool_call(block["name"], block.get("input"), block.get("id")))
        elif block_type.endswith("tool_result"):
            if calls:  # The provider ran this tool itself, in the middle of the reply.
                yield make_assistant_message(texts, calls, reasoning)
                texts, calls, reasoning = [], [], []
            yield _convert_result(block)
        elif block_type.endswith("thinking"):
            reasoning.append(block.get("thinking", ""))
        elif block_type != "tool_addition":
            texts.append(extract_text([block]))
    if role == "assistant" and (texts or calls):
        yield make_assistant_message(texts, calls, reasoning)
    elif texts:
        yield {"role": role, "content": "\n".join(texts)}


def _convert_result(block: Json) -> Json:
    message = {
        "role": "tool",
        "tool_call_id": block.get("tool_use_id"),
        "content": extract_text(block.get("content")),
    }
    if block.get("is_error"):
        message["is_error"] = True
    return message
