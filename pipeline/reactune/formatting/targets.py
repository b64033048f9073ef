"""One of our rows as the rows of another trainer. None may train on a masked step or a result."""

import json
from collections.abc import Iterator

from reactune.core.json_values import dump
from reactune.dialects import UnrepresentableError
from reactune_serve.base.json_values import Json


def openai(row: Json) -> Iterator[Json]:
    yield {key: row[key] for key in ("messages", "tools") if key in row}


def trl(row: Json) -> Iterator[Json]:
    """TRL has no weights, so each step is a prompt and a completion: any template masks that."""
    plain = [_for_templates(message) for message in row["messages"]]
    for index, message in enumerate(row["messages"]):
        if message.get("weight"):
            tools = dump(row.get("tools", []))  # As text, Arrow cannot pad their schemas.
            yield {"prompt": plain[:index], "completion": [plain[index]], "tools": tools}


def llamafactory(row: Json) -> Iterator[Json]:
    """ShareGPT, whose turns must alternate and are all trained on."""
    system, turns = "", list[Json]()
    for message in map(_for_templates, _all_targets(row["messages"])):
        role, text = message["role"], message["content"]
        speaker = {"user": "human", "tool": "observation", "assistant": "gpt"}.get(role)
        if calls := [call["function"] for call in message.get("tool_calls", ())]:
            listed = dump(calls if len(calls) > 1 else calls[0])
            speaker, text = (
                "function_call",
                f"{text}\n<tool_call>{listed}</tool_call>" if text else listed,
            )
        if speaker is None:
            system = text
        elif len(turns) % 2 == (role == "assistant"):
            turns.append({"from": speaker, "value": text})
        elif turns and role != "assistant":
            turns[-1]["value"] += f"\n{text}"
        else:
            raise UnrepresentableError("turns_do_not_alternate")
    tools = [tool["function"] for tool in row.get("tools", ())]
    yield {"conversations": turns, "system": system, "tools": dump(tools) if tools else ""}


def datasets(row: Json) -> Iterator[Json]:
    messages = [
        _for_templates(m) | ({"weight": m["weight"]} if "weight" in m else {})
        for m in row["messages"]
    ]
    tools = dump(row.get("tools", []))
    yield {"id": row["id"], "group": row["group"], "messages": messages, "tools": tools}


def _all_targets(messages: list[Json]) -> list[Json]:
    if any(message.get("weight") == 0 for message in messages):
        raise UnrepresentableError("has_a_masked_step")
    return messages


def _for_templates(message: Json) -> Json:
    """Chat templates take a call's arguments as an object."""
    plain = {key: value for key, value in message.items() if key != "weight"}
    try:
        calls = [
            call
            | {
                "function": call["function"]
                | {"arguments": json.loads(call["function"]["arguments"])}
            }
            for call in message.get("tool_calls", ())
        ]
    except (ValueError, RecursionError):
        raise UnrepresentableError("arguments_are_not_json") from None
    return plain | ({"tool_calls": calls} if calls else {})
