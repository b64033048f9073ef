"""Reads a record with a question and a list of steps, each a call with its result."""

from collections.abc import Iterator
from typing import Any

from reactune.core.json_values import as_text
from reactune.importers.shapes import decode_if_json, extract_text
from reactune.importers.shapes.calls import call_fields, is_call, read_call, read_own_result
from reactune.importers.shapes.common import make_assistant_message
from reactune.importers.shapes.keys import pick, pick_text, plain_fields
from reactune.importers.written_calls import read_written_calls, whole_text_as_call
from reactune_serve.base.json_values import Json

NAME = "steps"

_QUESTION_KEYS = (
    *("question", "input", "query", "task", "instruction", "prompt", "goal", "objective"),
    *("userinput", "userquery", "问题"),
)
_ANSWER_KEYS = ("finalanswer", "output", "finaloutput", "response", "prediction", "answer", "回答")
_THOUGHT_KEYS = ("thought", "reasoning", "log", "modeloutput")
_CALLS_KEYS = ("toolcalls", "toolcall")


def matches(record: Json) -> bool:
    """Return whether the record has a list of calls under any key, and a question."""
    steps = _find_steps(record)
    return bool(steps and _find_question(record, steps))


def read_conversations(record: Json) -> Iterator[list[Json]]:
    """Yield the record's one run."""
    steps = _find_steps(record)
    messages: list[Json] = [{"role": "user", "content": _find_question(record, steps)}]
    answer = pick(plain_fields(record), _ANSWER_KEYS)
    for step in steps:
        if _is_step(step):
            messages += _read_step(step)
        elif isinstance(step, dict) and step is steps[-1]:
            answer = pick(plain_fields(step), _ANSWER_KEYS) or answer
    if answer is not None:
        messages.append({"role": "assistant", "content": extract_text(answer)})
    yield messages


def _find_steps(record: Json) -> list[Any]:
    for value in record.values():
        items = decode_if_json(value)
        if isinstance(items, list) and any(map(_has_result, filter(_is_step, items))):
            return items
    return []


def _find_question(record: Json, steps: list[Any]) -> str:
    """Return the question, which is in the record, or in a first step that makes no call."""
    owners = [record, *(step for step in steps[:1] if not _is_step(step))]
    texts = (pick_text(plain_fields(o), _QUESTION_KEYS) for o in owners if isinstance(o, dict))
    return next(filter(None, texts), "")


def _is_step(item: Any) -> bool:
    if isinstance(item, list):
        return len(item) == 2 and is_call(item[0])
    if not isinstance(item, dict):
        return False
    fields = plain_fields(item)
    return is_call(item) or bool(pick(fields, _CALLS_KEYS) or pick_text(fields, ["action"]))


def _has_result(step: Any) -> bool:
    """Return whether a step has run. A list of calls without results may be a task's gold."""
    return isinstance(step, list) or read_own_result(step) is not None


def _read_step(step: Any) -> list[Json]:
    if isinstance(step, list):
        call, result = step
        step = call | {"observation": as_text(result)}
    fields = call_fields(step)
    if listed := pick(fields, _CALLS_KEYS):
        calls = [read_call(call) for call in (listed if isinstance(listed, list) else [listed])]
    elif is_call(step):
        calls = [read_call(step)]
    else:
        written = read_written_calls(f"Action: {fields['action']}")
        calls = (written or whole_text_as_call(fields["action"])).calls
    # LangChain's `log` goes on to repeat the call.
    thought = (pick_text(fields, _THOUGHT_KEYS) or "").split("Action:")[0].split("Invoking:")[0]
    reply = make_assistant_message([thought.removeprefix("Thought:").strip()], calls)
    observation = {"observation": pick(fields, ("observation", "observations"))}
    result = read_own_result(observation) or read_own_result(step)
    return [reply, result | {"tool_call_id": None}] if result else [reply]
