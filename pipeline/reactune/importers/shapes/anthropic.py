"""Anthropic Messages: calls, results and thinking are blocks of `content`."""

from collections.abc import Iterator

from reactune.importers.shapes.common import assistant, role_of, text_of, tool_call
from reactune_serve.base.json_values import Json

_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "tool_addition")


def matches(message: Json) -> bool:
    blocks = message.get("content")
    listed = blocks if isinstance(blocks, list) else ()
    return any(isinstance(b, dict) and str(b.get("type")).endswith(_BLOCKS) for b in listed)


def convert(message: Json) -> Iterator[Json]:
    role, texts, calls, reasoning = role_of(message["role"]), list[str](), list[Json](), list[str]()
    for block in message["content"]:
        kind = block["type"]
        if kind.endswith("tool_use"):
            calls.append(tool_call(block["name"], block.get("input"), block.get("id")))
        elif kind.endswith("tool_result"):
            if calls:  # A tool that the provider ran, in the middle of the reply.
                yield assistant(texts, calls, reasoning)
                texts, calls, reasoning = [], [], []
            result = {"role": "tool", "tool_call_id": block.get("tool_use_id")}
            failed = {"is_error": True} if block.get("is_error") else {}
            yield result | {"content": text_of(block.get("content"))} | failed
        elif kind.endswith("thinking"):
            reasoning.append(block.get("thinking", ""))
        elif kind != "tool_addition":
            texts.append(text_of([block]))
    if role == "assistant" and (texts or calls):
        yield assistant(texts, calls, reasoning)
    elif texts:
        yield {"role": role, "content": "\n".join(texts)}
