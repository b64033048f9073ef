"""Repairs a history that holds a student's steps, for a teacher that refuses it as it is.

Some reasoning models want their own reasoning back with each tool call, and a student has none.
The need is learnt from the teacher's error, so it is found behind any host name. Reactune's own
model client makes the same repairs.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Sequence

import orjson

from reactune_serve.base.ids import is_own_id
from reactune_serve.base.json_values import Json, loads
from reactune_serve.gateway.recent import RecentTable

Repair = Callable[[Json], Json]
"""Returns a repaired copy of a request."""

_SIGNATURE_PLACEHOLDER = "skip_thought_signature_validator"
"""What Gemini accepts in place of the signature of a call that it did not write."""
THINKING_FIELDS = ("thinking", "reasoning_effort")
"""The fields of a request that turn Claude's thinking on."""
_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_MAX_MODELS = 256


def with_thought_signatures(request: Json) -> Json:
    """Give the placeholder to the calls of each message that has no signature, for Gemini."""
    return request | {"messages": [_signed(message) for message in request["messages"]]}


def with_reasoning_content(request: Json) -> Json:
    """Give an empty `reasoning_content` to each reply that has none, for DeepSeek."""
    messages = [dict(message) for message in request["messages"]]
    for message in messages:
        if message["role"] == "assistant" and message.get("reasoning_content") is None:
            message["reasoning_content"] = ""
    return request | {"messages": messages}


def without_thinking(request: Json) -> Json:
    """Turn thinking off while a student has a step in the open turn, for Claude.

    Thinking blocks are signed, so none can be made up. A turn is all that follows the user's last
    words, and it must have thinking throughout or not at all.
    """
    messages = request["messages"]
    user_turns = (at for at, message in enumerate(messages) if _is_user_turn(message))
    start = max(user_turns, default=0)
    if not _has_students_call(messages[start:]):
        return request
    open_turn = [_without_thinking_blocks(message) for message in messages[start:]]
    fields = {name: value for name, value in request.items() if name not in THINKING_FIELDS}
    return fields | {"messages": messages[:start] + open_turn}


_REPAIR_BY_ERROR: dict[str, Repair] = {
    r"thought[_ ]?signature": with_thought_signatures,
    r"reasoning_content": with_reasoning_content,
    r"start with a thinking block|Expected `?thinking": without_thinking,
}


def repair_for(error_text: str) -> Repair | None:
    """Return the repair that a teacher's error asks for, if it asks for one."""
    for pattern, repair in _REPAIR_BY_ERROR.items():
        if re.search(pattern, error_text, re.IGNORECASE):
            return repair
    return None


class Handover:
    """Remembers the repairs that each of the teacher's models needs."""

    def __init__(self) -> None:
        self._repairs: RecentTable[tuple[Repair, ...]] = RecentTable(_MAX_MODELS)

    def repaired(self, model: str, raw_body: bytes) -> bytes:
        """Return a request with the known repairs. One without a student's call is unchanged."""
        return _apply(self._repairs.get(model) or (), raw_body)

    def learn(self, model: str, sent: bytes, error: bytes) -> bool:
        """Learn from the error that the request `sent` got. True means that a repair may help."""
        repair = repair_for(error.decode(errors="replace"))
        if repair is None or _apply([repair], sent) == sent:
            return False
        known = self._repairs.get(model) or ()
        if repair not in known:
            self._repairs.put(model, (*known, repair))
        return True


def _apply(repairs: Sequence[Repair], raw_body: bytes) -> bytes:
    if not repairs:
        return raw_body
    try:
        request = repaired = loads(raw_body.removeprefix(codecs.BOM_UTF8))
        if not _has_students_call(request["messages"]):
            return raw_body
        for repair in repairs:
            repaired = repair(repaired)
        if repaired != request:
            return orjson.dumps(repaired)
    except (LookupError, TypeError, ValueError, AttributeError):
        pass  # The teacher says best what is wrong with a malformed request.
    return raw_body


def _has_students_call(messages: Iterable[Json]) -> bool:
    for message in messages:
        parts = _blocks(message) + (message.get("tool_calls") or [])
        if any(is_own_id(part.get("id")) for part in parts):
            return True
    return False


def _blocks(message: Json) -> list[Json]:
    content = message.get("content")
    if isinstance(content, list):
        return content
    return []


def _is_user_turn(message: Json) -> bool:
    has_result = any(block.get("type") == "tool_result" for block in _blocks(message))
    return message["role"] == "user" and not has_result


def _without_thinking_blocks(message: Json) -> Json:
    kept = [block for block in _blocks(message) if block.get("type") not in _THINKING_BLOCKS]
    if not kept:
        return message
    return message | {"content": kept}


def _signed(message: Json) -> Json:
    calls = message.get("tool_calls")
    if not calls or any(call.get("extra_content") for call in calls):
        return message
    signature = {"extra_content": {"google": {"thought_signature": _SIGNATURE_PLACEHOLDER}}}
    return message | {"tool_calls": [call | signature for call in calls]}
