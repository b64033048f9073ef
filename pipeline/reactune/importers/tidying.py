"""Rewrites a logged conversation so that each message is what its role says.

Logs split one reply over several messages, send results as the user, and put the prompt into the
user's first turn. Read as they are, such messages would teach the wrong thing.
"""

import re
from collections.abc import Iterator

from reactune.dialects.messages import detect_dialect, has_call_tag, is_verdict
from reactune.importers.senders import find_sender, starts_as_result
from reactune.importers.shapes.responses import merge_reply
from reactune.importers.text_calls import split_results
from reactune.importers.written_calls import read_written_calls
from reactune.prompts.prompt import count_leading_system, find_question_start
from reactune_serve.base.json_values import Json

_SPEAKING_TOOL = re.compile(r"(?:say|speak|respond|reply|ask)(?:_?(?:to_?)?user)?", re.IGNORECASE)
_OBSERVATION_LABEL = re.compile(r"\A\s*(?:observation|观察(?:结果)?) ?\d{0,4}[:：]\s?", re.I)
_ACKNOWLEDGEMENT = re.compile(
    r"\W*(?:ok(?:ay)?|understood|i understand|i've understood|got it|sure|好的?|明白|收到)"
    r"(?:\b|了)[^?？\n]{0,150}",
    re.IGNORECASE,
)


def join_split_replies(messages: list[Json]) -> list[Json]:
    """Merge each reply into the one right before it, if it adds calls or that one is empty."""
    joined: list[Json] = []
    for message in _without_users_calls(messages):
        previous = joined[-1] if joined else {}
        if previous.get("role") == message["role"] == "assistant" and _continues(previous, message):
            joined[-1] = previous | merge_reply(previous, message)
        else:
            joined.append(message)
    return joined


def _continues(first: Json, second: Json) -> bool:
    if first.get("weight") != second.get("weight"):
        return False
    only_reasons = first.get("reasoning_content") and not first["content"]
    return bool(second.get("tool_calls") or (only_reasons and not first.get("tool_calls")))


def _without_users_calls(messages: list[Json]) -> Iterator[Json]:
    """Leave out the calls of a simulated user, and their results. The agent never saw them."""
    user_has_called = False
    for message in messages:
        if message["role"] != "tool":
            user_has_called = message["role"] == "user" and bool(message.get("tool_calls"))
        if not user_has_called:
            yield message


def mark_results(messages: list[Json]) -> list[Json]:
    """Make a tool message of each user message that is the result of a native call."""
    if not detect_dialect(messages).native or not any(map(_has_calls, messages)):
        return messages  # A text dialect reads its own results.
    # Where results have messages of their own, a user's message after a call is an interruption.
    has_tool_messages = any(message["role"] == "tool" for message in messages)
    marked: list[Json] = []
    reply: Json = {}
    due = 0  # How many calls of the last reply still lack a result.
    for message in messages:
        role, text = message["role"], message["content"]
        is_between_replies = bool(marked) and marked[-1] is reply and message is not messages[-1]
        new = [message]
        if role == "assistant":
            reply, due = message, len(message.get("tool_calls", ())) or int(_has_calls(message))
        elif role == "tool":
            new = [
                message if message.get("tool_call_id") else message | {"content": _unlabel(text)}
            ]
        elif is_verdict(text):
            due = 0
        elif due and (starts_as_result(text) or not has_tool_messages):
            new = _as_results(reply, message, due)
        elif is_between_replies and find_sender(text, reply["content"], "") == "program":
            new = [{"role": "tool", "content": text}]  # The program found no call in the reply.
        if role != "assistant":
            due = max(0, due - len(new)) if new[-1]["role"] == "tool" else 0
        marked += new
    return marked


def _has_calls(message: Json) -> bool:
    if message["role"] != "assistant":
        return False
    return bool(message.get("tool_calls")) or has_call_tag(message["content"])


def _unlabel(result: str) -> str:
    return _OBSERVATION_LABEL.sub("", result)


def _as_results(reply: Json, message: Json, due: int) -> list[Json]:
    """Return the results in a message that follows a call, unless a person has interrupted."""
    text = message["content"]
    calls = [call for call in reply.get("tool_calls", ()) if isinstance(call, dict)]
    names = [str(call.get("function", call).get("name")) for call in calls]
    if len(names) == 1 and _SPEAKING_TOOL.fullmatch(names[0]):
        return [{"role": "tool", "content": ""}, message]
    if calls and find_sender(text, "", "") == "person":
        return [message]
    return split_results(_unlabel(text), due)


def separate_prompt(messages: list[Json]) -> list[Json]:
    """Make a system message of the prompt that an agent with text calls sends as the user."""
    start = count_leading_system(messages)
    system, rest = messages[:start], messages[start:]
    if not rest or rest[0]["role"] != "user" or any(item.get("tool_calls") for item in rest):
        return messages
    if _is_acknowledged_prompt(rest):
        return separate_prompt([*system, rest[0] | {"role": "system"}, *rest[2:]])
    text = rest[0]["content"]
    question_start, is_labelled = find_question_start(system, text)
    prompt = text[:question_start].rpartition("\n")[0].strip()
    if not (prompt and is_labelled and text[question_start:].strip()):
        return messages
    question = rest[0] | {"content": text[question_start:].removesuffix("Thought:").strip()}
    return [*system, {"role": "system", "content": prompt}, question, *rest[1:]]


def _is_acknowledged_prompt(messages: list[Json]) -> bool:
    """Return whether the first turn explains how to act, and the reply only agrees to it."""
    if [message["role"] for message in messages[1:4]] != ["assistant", "user", "assistant"]:
        return False
    explains = re.search(r"\b(?:thought|actions?|tools?)\b|工具|行动", messages[0]["content"], re.I)
    acts = read_written_calls(messages[3]["content"])
    return bool(explains and acts and _ACKNOWLEDGEMENT.fullmatch(messages[1]["content"].strip()))
