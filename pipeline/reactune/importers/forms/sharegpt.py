"""ShareGPT, as LLaMA-Factory and Hermes write it: `conversations` with `from` and `value`."""

import re
from collections.abc import Iterator

from reactune.core.json_values import as_text
from reactune.dialects.messages import BadRecordError
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune.importers.shapes import role_of, unwrapped
from reactune_serve.base.json_values import Json

NAME = "ShareGPT"

_CALLS = re.compile(r"(?:(.*?)<tool_call>|(\s*<think>.*?</think>))?\s*(?=[\[{])", re.DOTALL)


def matches(record: Json) -> bool:
    listed = unwrapped(record.get("conversations"))
    return isinstance(listed, list) and any(isinstance(t, dict) and "from" in t for t in listed)


def conversations(record: Json) -> Iterator[list[Json]]:
    messages: list[Json] = []
    for turn in unwrapped(record["conversations"]):
        if not (isinstance(turn, dict) and "from" in turn and "value" in turn):
            raise BadRecordError('a turn lacks "from" or "value"')
        text = as_text(turn["value"] or "")
        role = "assistant" if turn["from"] == "function_call" else role_of(turn["from"])
        message = _calling(text) if turn["from"] == "function_call" else {"content": text}
        weight = {"weight": 0} if turn.get("weight", turn.get("loss", 1)) == 0 else {}
        asked = len(messages[-1].get("tool_calls", ())) if messages and role == "tool" else 0
        results = unwrapped(text) if asked > 1 else None
        if isinstance(results, list) and len(results) == asked:
            messages += [{"role": role, "content": as_text(result)} for result in results]
        else:
            messages.append({"role": role} | message | weight)
    yield messages


def _calling(text: str) -> Json:
    start = _CALLS.match(text)
    try:
        calls = read_value(text, start.end() if start else 0)[0]
    except ValueSyntaxError:
        return {"content": f"<tool_call>{text}"}  # The parser says what is wrong with it.
    thought = (start[1] or start[2] or "") if start else ""
    return {"content": thought, "tool_calls": calls if isinstance(calls, list) else [calls]}
