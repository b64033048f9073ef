"""Converts one of our rows into the rows of another trainer.

No converted row may train on a masked step or on a tool's result.
"""

import json
from collections.abc import Iterator

from reactune.core.json_values import dump
from reactune.dialects import UnrepresentableError
from reactune.prompts.recorded import without_weight
from reactune_serve.base.json_values import Json

_SHAREGPT_ROLES = {"user": "human", "tool": "observation", "assistant": "gpt"}


def to_openai(row: Json) -> Iterator[Json]:
    """Yield the row for OpenAI's fine-tuning, which reads our weights as they are."""
    yield {key: row[key] for key in ("messages", "tools") if key in row}


def to_trl(row: Json) -> Iterator[Json]:
    """Yield a prompt and a completion for each step to train on.

    TRL has no weights. In this format it masks the prompt, whatever the chat template is.
    """
    messages = [_for_chat_template(message) for message in row["messages"]]
    tools = dump(row.get("tools", []))  # As text, so that Arrow cannot pad the schemas with nulls.
    for index, message in enumerate(row["messages"]):
        if message.get("weight"):
            yield {"prompt": messages[:index], "completion": [messages[index]], "tools": tools}


def to_llamafactory(row: Json) -> Iterator[Json]:
    """Yield the row as ShareGPT, in which turns must alternate and every reply is trained on."""
    if any(message.get("weight") == 0 for message in row["messages"]):
        raise UnrepresentableError("has_a_masked_step")
    system = ""
    turns: list[Json] = []
    for message in map(_for_chat_template, row["messages"]):
        turn = _sharegpt_turn(message)
        is_reply = message["role"] == "assistant"
        expects_reply = len(turns) % 2 == 1
        if turn is None:
            system = message["content"]
        elif is_reply == expects_reply:
            turns.append(turn)
        elif not is_reply:  # Such as the results of parallel calls, which become one turn.
            turns[-1]["value"] += f"\n{turn['value']}"
        else:
            raise UnrepresentableError("turns_do_not_alternate")
    tools = [tool["function"] for tool in row.get("tools", ())]
    yield {"conversations": turns, "system": system, "tools": dump(tools) if tools else ""}


def to_datasets(row: Json) -> Iterator[Json]:
    """Yield the row for Hugging Face `datasets`, with weights, and with the tools as JSON text."""
    messages = []
    for message in row["messages"]:
        converted = _for_chat_template(message)
        if "weight" in message:
            converted["weight"] = message["weight"]
        messages.append(converted)
    tools = dump(row.get("tools", []))
    yield {"id": row["id"], "group": row["group"], "messages": messages, "tools": tools}


def _sharegpt_turn(message: Json) -> Json | None:
    """Return a message as a ShareGPT turn, or None for a system message."""
    text = message["content"]
    if calls := [call["function"] for call in message.get("tool_calls", ())]:
        value = dump(calls if len(calls) > 1 else calls[0])
        if text:
            value = f"{text}\n<tool_call>{value}</tool_call>"
        return {"from": "function_call", "value": value}
    if message["role"] not in _SHAREGPT_ROLES:
        return None
    return {"from": _SHAREGPT_ROLES[message["role"]], "value": text}


def _for_chat_template(message: Json) -> Json:
    """Return a message as chat templates take it: with arguments as objects, and no weight."""
    converted = without_weight(message)
    if calls := message.get("tool_calls"):
        converted["tool_calls"] = [_with_decoded_arguments(call) for call in calls]
    return converted


def _with_decoded_arguments(call: Json) -> Json:
    try:
        arguments = json.loads(call["function"]["arguments"])
    except (ValueError, RecursionError):
        raise UnrepresentableError("arguments_are_not_json") from None
    return call | {"function": call["function"] | {"arguments": arguments}}
