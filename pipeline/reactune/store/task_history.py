"""Reads a task's `history`: the chat messages that came before its question."""

from collections.abc import Sequence
from typing import Any

from reactune.core.json_values import dump
from reactune.core.trajectory import Call, Step, UserTurn
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json, loads, too_deep
from reactune_serve.protocols.plain_chat import NotChatError, plain_message

_EXAMPLE = '[{"role": "user", "content": "…"}, {"role": "assistant", "content": "…"}]'
_MASK_REASON = "history"


def read_history(value: Any, location: str) -> list[Json]:
    """Return the messages in a task's `history` field, which is a list or the JSON text of one.

    Raises `InputError`, which names `location`, if they are not a conversation.
    """
    if isinstance(value, str):
        value = _parse_json(value)
    if not isinstance(value, list):
        raise InputError(
            f'{location}: "history" is not a JSON list of chat messages. Write it as {_EXAMPLE}, '
            "or rename the field if it means something else."
        )
    history_turns(value, location)
    return [_read_message(message, location) for message in value]


def history_turns(messages: Sequence[Any], location: str) -> list[UserTurn | Step]:
    """Return a history as turns. Its steps are masked, so that they are never trained on."""
    turns: list[UserTurn | Step] = []
    open_calls: list[Call] = []
    for number, raw_message in enumerate(messages, start=1):
        place = f'{location}: message {number} of "history"'
        message = _read_message(raw_message, place)
        if message["role"] == "tool":
            _add_result(message, open_calls, place)
        elif open_calls:
            raise InputError(f"{place} follows a call that has no result. Add its tool message.")
        elif message["role"] == "user":
            turns.append(UserTurn(text=message["content"]))
        else:
            step = _read_step(message, place)
            turns.append(step)
            open_calls = list(step.calls)
    if open_calls:
        raise InputError(f'{location}: "history" ends with a call. Add its tool message.')
    return turns


def _read_message(raw_message: Any, place: str) -> Json:
    try:
        message = plain_message(raw_message | {"role": raw_message["role"].strip().lower()})
    except (NotChatError, LookupError, TypeError, ValueError, AttributeError):
        raise InputError(
            f'{place} is not a chat message. Give it a "role" of user, assistant or tool, and '
            'text as its "content".'
        ) from None
    if message["role"] == "system":
        raise InputError(f"{place} is a system message. Move its text to agent.instructions.")
    is_empty = not message["content"].strip() and "tool_calls" not in message
    if is_empty and message["role"] != "tool":
        raise InputError(f'{place} has no "content". Add its text, or remove the message.')
    return message


def _read_step(message: Json, place: str) -> Step:
    if "tool_calls" not in message:
        return Step(answer=message["content"], masked=_MASK_REASON)
    calls = []
    for entry in message["tool_calls"]:
        arguments = _parse_json(entry["function"]["arguments"])
        if not isinstance(arguments, dict):
            raise InputError(f"{place} has a call whose arguments are no JSON object. Fix them.")
        calls.append(Call(tool=entry["function"]["name"], arguments=arguments, id=entry["id"]))
    return Step(thought=message["content"], calls=calls, masked=_MASK_REASON)


def _add_result(message: Json, open_calls: list[Call], place: str) -> None:
    """Give a tool message to the call that it names, or else to the first open call."""
    if not open_calls:
        raise InputError(f"{place} is a tool's result, but follows no call. Add the call.")
    ids = [call.id for call in open_calls]
    index = ids.index(message["tool_call_id"]) if message["tool_call_id"] in ids else 0
    open_calls.pop(index).observation = message["content"]


def _parse_json(text: str) -> Any:
    """Return the value in a JSON text, or None if it has none that can be stored."""
    try:
        value = loads(text)
        if not too_deep(value):
            dump(value).encode()  # This fails for half of a surrogate pair.
            return value
    except (ValueError, TypeError, RecursionError):
        pass
    return None
