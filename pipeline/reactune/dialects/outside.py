"""Replies and steps as programs in other languages exchange them with `reactune parse`."""

import json

from reactune.core.trajectory import Step
from reactune_serve.base.json_values import Json


def read_reply(text: str) -> str | Json:
    """A native reply comes as its message in JSON. Anything else is the message's content."""
    try:
        message = json.loads(text)
    except (ValueError, RecursionError):
        return text
    is_message = isinstance(message, dict) and {"role", "content", "tool_calls"} & set(message)
    return message if is_message else text


def describe_step(step: Step) -> Json:
    if step.malformed:
        return {"type": "error", "cause": step.malformed.cause}
    if step.answer is not None:
        return {"type": "final", "answer": step.answer}
    calls = [{"tool": call.tool, "arguments": call.arguments} for call in step.calls]
    return {"type": "action", **calls[0], **({"calls": calls} if len(calls) > 1 else {})}
