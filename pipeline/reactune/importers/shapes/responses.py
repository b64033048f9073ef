"""Converts the items of OpenAI's Responses API.

A reply's reasoning, its text and each of its calls are separate items. `convert` marks them, so
that `to_chat_messages` can merge them into one chat message.
"""

from collections.abc import Iterator

from reactune.dialects.messages import TOO_MANY_CALLS, BadRecordError
from reactune.importers.shapes.common import extract_text, make_assistant_message, make_tool_call
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.plain_chat import MAX_CALLS
from reactune_serve.protocols.responses import refers_to_reasoning

_CALL_MARK = "joins_previous"
"""Marks a call, which belongs to the assistant message before it."""
_REASONING_MARK = "is_reasoning"
"""Marks reasoning, which belongs to the assistant message after it."""


def matches(item: Json) -> bool:
    """Return whether the item is a call, a result, reasoning or a reference, and has no role."""
    if "role" in item:
        return False
    item_type = str(item.get("type"))
    is_call_or_result = item_type.endswith(("_call", "_call_output")) or _is_result(item)
    if item_type == "tool_call":  # Other logs have this type, and the Responses API does not.
        return False
    is_reasoning = item_type == "reasoning" or refers_to_reasoning(item)
    return is_call_or_result or is_reasoning or item_type == "item_reference"


def convert(item: Json) -> Iterator[Json]:
    """Yield the chat message for one item. An item whose content is not in the log is refused."""
    if refers_to_reasoning(item):
        return
    item_type = item["type"]
    if item_type == "reasoning":
        reasoning = extract_text(item.get("content") or item.get("summary"))
        yield make_assistant_message(reasoning=[reasoning]) | {_REASONING_MARK: True}
    elif item_type in ("function_call", "custom_tool_call") or _is_run_by_client(item):
        yield make_assistant_message(calls=[_convert_call(item)]) | {_CALL_MARK: True}
    elif item_type in ("function_call_output", "custom_tool_call_output") or _is_result(item):
        output = extract_text(item.get("output", item.get("tools")))
        yield {"role": "tool", "tool_call_id": item.get("call_id"), "content": output}
    else:
        raise BadRecordError(f"an item of type {item_type} has its content on the server")


def are_one_reply(first: Json, second: Json) -> bool:
    """Return whether two chat messages in a row were made from the items of one reply."""
    if not first["role"] == second["role"] == "assistant":
        return False
    return _REASONING_MARK in first or _CALL_MARK in second


def merge_reply(first: Json, second: Json) -> Json:
    """Return one assistant message with the text, the calls and the reasoning of both."""
    calls = [*first.get("tool_calls", ()), *second.get("tool_calls", ())]
    if len(calls) > MAX_CALLS:
        raise BadRecordError(TOO_MANY_CALLS)
    reasoning = [first.get("reasoning_content", ""), second.get("reasoning_content", "")]
    merged = make_assistant_message([first["content"], second["content"]], calls, reasoning)
    if 0 in (first.get("weight"), second.get("weight")):
        merged["weight"] = 0
    if _REASONING_MARK in second:  # The rest of the reply is still to come.
        merged[_REASONING_MARK] = True
    return merged


def _is_run_by_client(item: Json) -> bool:
    """Return whether an item calls a built-in tool that the client runs, such as a shell."""
    has_arguments = "arguments" in item or "shell" in item["type"]
    return item["type"].endswith("_call") and "call_id" in item and has_arguments


def _is_result(item: Json) -> bool:
    item_type = str(item.get("type"))
    return item_type.endswith("_output") and "call_id" in item and "computer" not in item_type


def _convert_call(item: Json) -> Json:
    # A custom tool takes free text, in `input`.
    arguments = item.get("arguments", item.get("action"))
    if arguments is None:
        arguments = {"input": item["input"]}
    name = item["name"] if item["type"] == "function_call" else item.get("name")
    return make_tool_call(
        name or item["type"].removesuffix("_call"), arguments, item.get("call_id")
    )
