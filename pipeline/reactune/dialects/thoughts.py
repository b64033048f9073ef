"""Shortens thoughts in the same way in a student's examples and in the history sent to it."""

import re

from reactune.core.trajectory import Step, UserTurn
from reactune.dialects.base import Dialect, Tools
from reactune_serve.base.json_values import Json

_SENTENCE_END = re.compile(r"(?<=[^\sA-Z]{2}[.!?])\s+(?=[A-Z\d\"'])|(?<=[。！？])|\n")


def shorten_thought(turn: UserTurn | Step, length: str) -> UserTurn | Step:
    """Return a turn with its `full` thought, a `short` one (the first sentence), or `none`."""
    if length == "full":
        return turn
    if isinstance(turn, UserTurn):
        history = [shorten_thought(earlier, length) for earlier in turn.history]
        return turn.model_copy(update={"history": history})
    thought = ""
    if length == "short":
        thought = _SENTENCE_END.split(turn.thought, maxsplit=1)[0]
    return turn.model_copy(update={"thought": thought})


def message_with_thought(message: Json, length: str, dialect: Dialect, tools: Tools) -> Json:
    """Return a chat message with its thought shortened as by `shorten_thought`.

    A malformed reply, and a message that has no place for a thought, are returned unchanged.
    """
    if length == "full" or message["role"] != "assistant":
        return message
    step = shorten_thought(dialect.parse(message, tools), length)
    assert isinstance(step, Step)
    if step.malformed or (dialect.native and not step.calls):
        return message
    return message | {"content": dialect.render(step, tools)["content"] or ""}
