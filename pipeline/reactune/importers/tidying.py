"""Rewrites a logged conversation so that each message is what its role says.

Logs split one reply over several messages, send results as the user, and put the prompt into the
user's first turn. Read as they are, such messages would teach the wrong thing.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from reactune.dialects.messages import detect_dialect, has_call_tag, is_verdict
from reactune.importers.shapes.responses import merge_reply
from reactune.importers.text_calls import starts_as_result
from reactune.prompts.clients import results_of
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
    marked = messages[:1]
    for previous, message in pairwise(messages):
        text = message["content"]
        if previous["role"] != "assistant" or message["role"] == "system" or is_verdict(text):
            marked.append(message)
        elif message["role"] == "tool":
            is_labelled = not message.get("tool_call_id")
            marked.append(message | {"content": _unlabel(text)} if is_labelled else message)
        elif message["role"] == "assistant":
            marked.append(message)
        elif _has_calls(previous) and (starts_as_result(text) or not has_tool_messages):
            marked += _as_results(previous, message)
        elif starts_as_result(text) and message is not messages[-1]:
            marked.append({"role": "tool", "content": text})  # The program found no call in it.
        else:
            marked.append(message)
    return marked


def _has_calls(message: Json) -> bool:
    if message["role"] != "assistant":
        return False
    return bool(message.get("tool_calls")) or has_call_tag(message["content"])


def _unlabel(result: str) -> str:
    return _OBSERVATION_LABEL.sub("", result)


def _as_results(reply: Json, message: Json) -> list[Json]:
    calls = [call for call in reply.get("tool_calls", ()) if isinstance(call, dict)]
    if len(calls) > 1:
        return results_of([{"id": call.get("id")} for call in calls], message["content"]) or [
            message
        ]
    if calls and _SPEAKING_TOOL.fullmatch(str(calls[0].get("function", calls[0]).get("name"))):
        return [{"role": "tool", "content": ""}, message]
    return [{"role": "tool", "content": _unlabel(message["content"])}]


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
    return bool(explains and _ACKNOWLEDGEMENT.fullmatch(messages[1]["content"].strip()))
