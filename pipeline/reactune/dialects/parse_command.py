"""The input and output of `reactune parse`, which programs in other languages call."""

import json

from reactune.core.trajectory import Step
from reactune_serve.base.json_values import Json

_MESSAGE_KEYS = {"role", "content", "tool_calls"}


def read_reply(text: str) -> str | Json:
    """Return the chat message that `text` holds as JSON, or else `text` itself as the content."""
    try:
        message = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if isinstance(message, dict) and _MESSAGE_KEYS & set(message):
        return message
    return text


def describe_step(step: Step) -> Json:
    """Return the JSON object that `reactune parse` prints for a step."""
    if step.malformed:
        return {"type": "error", "cause": step.malformed.cause}
    if step.answer is not None:
        return {"type": "final", "answer": step.answer}
    calls = [{"tool": call.tool, "arguments": call.arguments} for call in step.calls]
    description: Json = {"type": "action", **calls[0]}
    if len(calls) > 1:
        description["calls"] = calls
    return description
