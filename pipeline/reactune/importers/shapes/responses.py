"""OpenAI Responses: reasoning, text and each call are items of their own."""

from collections.abc import Iterator

from reactune.dialects.messages import TOO_MANY_CALLS, BadRecordError
from reactune.importers.shapes.common import assistant, text_of, tool_call
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.requests import MAX_CALLS

_JOINS = "joins_previous"


def matches(message: Json) -> bool:
    kind = str(message.get("type"))
    is_item = kind.endswith(("_call", "_call_output")) or kind in ("reasoning", "item_reference")
    return is_item and "role" not in message


def convert(item: Json) -> Iterator[Json]:
    if item["type"] == "reasoning":
        yield assistant([], [], [text_of(item.get("content") or item.get("summary"))]) | {
            "is_reasoning": True
        }
    elif item["type"] in ("function_call", "custom_tool_call"):
        arguments = item["arguments"] if "arguments" in item else {"input": item["input"]}
        call = tool_call(item["name"], arguments, item.get("call_id"))
        yield assistant([], [call], []) | {_JOINS: True}
    elif item["type"] in ("function_call_output", "custom_tool_call_output"):
        output = text_of(item.get("output"))
        yield {"role": "tool", "tool_call_id": item.get("call_id"), "content": output}
    else:
        raise BadRecordError(f"an item of type {item['type']} has its content on the server")


def continues(before: Json, message: Json) -> bool:
    both = before["role"] == message["role"] == "assistant"
    return both and (_JOINS in message or "is_reasoning" in before)


def joined(before: Json, message: Json) -> Json:
    pair = (before, message)
    calls = [call for part in pair for call in part.get("tool_calls", ())]
    if len(calls) > MAX_CALLS:
        raise BadRecordError(TOO_MANY_CALLS)
    reasoning = [part.get("reasoning_content", "") for part in pair]
    still_open = {"is_reasoning": True} if "is_reasoning" in message else {}
    return assistant([part["content"] for part in pair], calls, reasoning) | still_open
