"""Reads ShareGPT as LLaMA-Factory and Hermes write it: `conversations` with `from` and `value`."""

import re
from collections.abc import Iterator
from typing import Any

from reactune.core.json_values import as_text
from reactune.dialects.messages import BadRecordError
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune.importers.shapes import decode_if_json, normalize_role
from reactune.importers.shapes.marks import is_not_to_be_learnt
from reactune.importers.shapes.roles import CALL, role_named
from reactune_serve.base.json_values import Json

NAME = "ShareGPT"

# What may stand before the JSON of the calls: a thought and a tag, or a block of thinking.
_BEFORE_CALLS = re.compile(
    r"(?:(?P<thought>.*?)<tool_call>|(?P<thinking>\s*<think>.*?</think>))?\s*(?=[\[{])", re.DOTALL
)


def matches(record: Json) -> bool:
    """Return whether the record has `conversations` in which a turn has a `from`."""
    turns = decode_if_json(record.get("conversations"))
    if not isinstance(turns, list):
        return False
    objects = [turn for turn in turns if isinstance(turn, dict)]
    has_own_calls = any(turn.get("tool_calls") for turn in objects)  # The chat form reads those.
    return any("from" in turn for turn in objects) and not has_own_calls


def read_conversations(record: Json) -> Iterator[list[Json]]:
    """Yield the record's one run. A turn with a `weight` or `loss` of 0 will not be trained on."""
    messages: list[Json] = []
    for turn in decode_if_json(record["conversations"]):
        message = _read_turn(turn)
        if messages and (results := _split_parallel_results(message, messages[-1])):
            messages += results
        else:
            messages.append(message)
    yield messages


def _read_turn(turn: Any) -> Json:
    if not (isinstance(turn, dict) and "from" in turn and "value" in turn):
        raise BadRecordError('a turn lacks "from" or "value"')
    text = as_text(turn["value"] or "")
    if role_named(turn["from"]) == CALL:
        message = _read_calls(text)
    else:
        message = {"role": normalize_role(turn["from"]), "content": text}
    if is_not_to_be_learnt(turn):
        message["weight"] = 0
    return message


def _read_calls(text: str) -> Json:
    """Return the assistant message for a `function_call` turn, which has one call or a list."""
    thought, calls_start = "", 0
    if prefix := _BEFORE_CALLS.match(text):
        thought = prefix["thought"] or prefix["thinking"] or ""
        calls_start = prefix.end()
    try:
        calls, _ = read_value(text, calls_start)
    except ValueSyntaxError:
        # With the tag, the dialect's parser takes it for a call and says what is wrong with it.
        return {"role": "assistant", "content": f"<tool_call>{text}"}
    if not isinstance(calls, list):
        calls = [calls]
    return {"role": "assistant", "content": thought, "tool_calls": calls}


def _split_parallel_results(message: Json, previous: Json) -> list[Json]:
    """Return one message a result if `message` lists the results of parallel calls, else none."""
    call_count = len(previous.get("tool_calls", ()))
    if message["role"] != "tool" or call_count < 2:
        return []
    results = decode_if_json(message["content"])
    if not isinstance(results, list) or len(results) != call_count:
        return []
    return [{"role": "tool", "content": as_text(result)} for result in results]
