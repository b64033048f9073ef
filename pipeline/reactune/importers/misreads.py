"""Checks a run that was read against what its log shows, so that no misread stays silent."""

import re
from itertools import pairwise

from reactune.core.trajectory import Step, Trajectory, UserTurn
from reactune.dialects.messages import BadRecordError, is_error
from reactune.importers.senders import find_sender
from reactune.importers.text_calls import OPTIONS

_CALL_OBJECT = re.compile(
    r'"(?:tool|tool_name|api_name|function_name)"\s*:\s*"(?P<tool>[\w.-]{1,128})"\s*,'
    r'[^{}]{0,300}"(?:arguments|args|parameters|tool_input)"\s*:'
)
_MAX_QUOTED = 40
_MAX_TOOLS = 256


def refuse_misread(run: Trajectory) -> None:
    """Raise `BadRecordError` if no call was read from a run that seems to have made some."""
    if run.calls:
        return
    if not (any(run.user_texts) or any(map(_has_text, run.steps))):
        raise BadRecordError("no message has any text; put it in a field or column named content")
    for turn, following in pairwise([*run.turns, None]):
        if not isinstance(turn, Step):
            continue
        answer, sender = turn.answer or "", None
        if isinstance(following, UserTurn):
            sender = find_sender(following.text, answer, run.question)
            if sender == "program":
                raise BadRecordError(_describe_result(following.text))
        if sender not in (None, "person") and (name := _find_written_tool(answer, run)):
            raise BadRecordError(f"no call was read, but an answer seems to call {name}; {OPTIONS}")


def find_result_without_call(run: Trajectory) -> str | None:
    """Describe a result that follows a reply in which no call was read, or return None.

    A model breaks its format now and then. It is a misread if the whole file has no call.
    """
    for step in run.steps:
        malformed = step.malformed
        if not (malformed and malformed.cause == "no_action" and malformed.feedback):
            continue
        if not is_error(malformed.feedback):
            return _describe_result(malformed.feedback)
    return None


def _has_text(step: Step) -> bool:
    return bool(step.answer or step.thought or (step.malformed and step.malformed.text))


def _describe_result(text: str) -> str:
    return f"no call was read, but {text[:_MAX_QUOTED]!r} looks like a result; {OPTIONS}"


def _find_written_tool(answer: str, run: Trajectory) -> str | None:
    """Return a tool whose name stands in the answer as it would in a call."""
    if written := _CALL_OBJECT.search(answer):
        return written["tool"]
    for tool in run.tools[:_MAX_TOOLS]:
        if tool.name not in answer:
            continue
        name = re.escape(tool.name)
        pattern = rf"(?:^|[>\]=:：\"'])[ \t]*{name}[\"']?[ \t]*(?:[\[{{>]|<(?!/code))"
        if re.search(pattern, answer, re.MULTILINE):
            return tool.name
    return None
