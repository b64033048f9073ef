"""Cuts thoughts down, alike in a student's examples and in the history that it is later sent."""

import re

from reactune.core.trajectory import Step, UserTurn
from reactune.dialects.base import Dialect, Tools
from reactune_serve.base.json_values import Json

_SENTENCE_END = re.compile(r"(?<=[^\sA-Z]{2}[.!?])\s+(?=[A-Z\d\"'])|(?<=[。！？])|\n")


def with_thought(turn: UserTurn | Step, length: str) -> UserTurn | Step:
    if length == "full" or isinstance(turn, UserTurn):
        return turn
    thought = _SENTENCE_END.split(turn.thought, maxsplit=1)[0] if length == "short" else ""
    return turn.model_copy(update={"thought": thought})


def message_with_thought(message: Json, length: str, dialect: Dialect, tools: Tools) -> Json:
    if length == "full" or message["role"] != "assistant":
        return message
    step = with_thought(dialect.parse(message, tools), length)
    assert isinstance(step, Step)
    if step.malformed or (dialect.native and not step.calls):
        return message
    return message | {"content": dialect.render(step, tools)["content"] or ""}
