"""Finds the calls of an agent that writes them as text, in none of the dialects.

Such an agent gets its results as a user's messages. An answer may also end in a block of code, so
the markup alone proves nothing. The rule is that **a reply which a result follows is a call**.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise

from reactune.config.data import TextCalls
from reactune.dialects.labels import unfence
from reactune.dialects.messages import BadRecordError, is_verdict
from reactune.importers.written_calls import (
    WrittenCalls,
    read_written_answer,
    read_written_calls,
    whole_text_as_call,
)
from reactune_serve.base.json_values import Json

OPTIONS = "set logs.text_calls=always if a program answered such replies, or never if a person did"

_RESULT_WORDS = (
    r"observations?|(?:tool|function|execution|command|api|code)[ _]"
    r"(?:results?|outputs?|responses?|logs)|returncode|exit ?code"
    r"|观察(?:结果)?|工具(?:结果|返回|输出)"
)
_RESULT_LABEL = re.compile(
    rf"\s*(?:\W{{0,2}}(?:{_RESULT_WORDS}) ?\d{{0,4}}\W{{0,2}}[:：>]|\[\w[^\n]{{0,999}}\] Result:)",
    re.IGNORECASE,
)
"""No person starts a message like this."""
_LIKE_A_RESULT = re.compile(
    r"\s*(?:<[\w-]{1,32}>|```|[\[{]\s*[\[{(\"'\d\]}]|Traceback"
    r"|[^\n]{0,200}?\b(?:results?|output|stdout|stderr)\b[^\n]{0,40}[:：]|(?:执行)?结果[:：]|输出[:：])",
    re.IGNORECASE,
)
"""A person may start a message like this too, so it counts only after the markup of a call."""
_INLINE_RESULT = re.compile(
    r"<(?P<tag>information|observation|exec|tool_response|(?:[a-z]{1,32}_)?(?:result|output)s?)>"
    r"|```output\n"
)
_SPECIAL_TOKEN = re.compile(r"<\|(?:(?:start|begin)|(?P<end>end))_?(?:of)?_?(?P<name>\w{1,32})\|>")
_DIALECT_CALL = re.compile(
    r"Action[ _]?Input|action_input|tool_names|<tool_call>|<function=|<invoke name="
    r"|^\W{0,4}Action ?\d*\W{0,2}[:：]\W{0,4}[\w .-]{1,128}[\[【]",
    re.MULTILINE,
)
_LABELS = {
    "Action Input": "(?:行动|动作|工具)(?:输入|参数)|Tool[ _]Input",
    "Action": "行动|动作|工具|Tool",
    "Thought": "思考|想法",
    "Observation": "观察(?:结果)?",
    "Final Answer": "最终(?:答案|回答)",
}
_OTHER_LABELS = {
    label: re.compile(rf"^(?:{names}) ?\d{{0,4}}[:：] ?", re.MULTILINE)
    for label, names in _LABELS.items()
}
_CHINESE_ACTION = re.compile(r"^(?:行动|动作) ?\d{0,4}[:：]", re.MULTILINE)
_MIN_REPEATS = 2
_COMMON_SHARE = 0.8


def starts_as_result(text: str) -> bool:
    """Return whether a text starts with a label that only a program writes."""
    return bool(_RESULT_LABEL.match(text))


def with_usual_labels(messages: list[Json]) -> list[Json]:
    """Return the messages with ReAct's English labels, if the agent has other words for them."""
    replies = "\n".join(item["content"] for item in messages if item["role"] == "assistant")
    has_steps = _OTHER_LABELS["Action Input"].search(replies) or (
        _CHINESE_ACTION.search(replies) and _OTHER_LABELS["Thought"].search(replies)
    )
    if not has_steps or any(message.get("tool_calls") for message in messages):
        return messages
    relabelled = []
    for message in messages:
        text = message["content"]
        for label, pattern in _OTHER_LABELS.items():
            if message["role"] == "assistant" or (label == "Observation" and pattern.match(text)):
                text = pattern.sub(f"{label}: ", text)
        relabelled.append(message | {"content": text})
    return relabelled


def read_text_calls(messages: list[Json], mode: TextCalls, declared: Collection[str]) -> list[Json]:
    """Return the messages with native calls and tool messages in place of such calls and results.

    `declared` has the names of the tools that the log lists. A conversation that may be either an
    agent's or a person's raises `BadRecordError`.
    """
    replies = [message for message in messages if message["role"] == "assistant"]
    if mode != "never" and any(reply.get("tool_calls") for reply in replies):
        return list(_read_calls_among_native_ones(messages))
    if mode == "never" or any(_DIALECT_CALL.search(reply["content"]) for reply in replies):
        return messages
    split = [part for message in messages for part in _split_inline_results(message)]
    written = {
        index: found
        for index, message in enumerate(split)
        if message["role"] == "assistant" and (found := read_written_calls(message["content"]))
    }
    following = {
        index: after
        for index, (message, after) in enumerate(pairwise(split))
        if message["role"] == "assistant" and after["role"] in ("user", "tool")
    }
    if mode == "always":
        commands = {index: whole_text_as_call(split[index]["content"]) for index in following}
        calls = commands | _choose_calls(written, following, {c.markup for c in written.values()})
    else:
        calls = _choose_calls(written, following, _find_markups(written, following, declared))
    return list(_rewrite(split, calls)) if calls else messages


def _read_calls_among_native_ones(messages: list[Json]) -> Iterator[Json]:
    """Read a call in text only where a user's message plainly holds its result."""
    for message, after in pairwise([*messages, None]):
        assert message
        is_text = message["role"] == "assistant" and not message.get("tool_calls")
        if is_text and after and after["role"] == "user" and starts_as_result(after["content"]):
            written = read_written_calls(message["content"])
            if written and not _DIALECT_CALL.search(message["content"]):
                message = message | {"content": written.thought, "tool_calls": written.calls}
        yield message


def _split_inline_results(message: Json) -> Iterator[Json]:
    """Split a reply that holds its own results, each right after a call."""
    if message["role"] != "assistant":
        yield message
        return
    text = _SPECIAL_TOKEN.sub(_as_tag, message["content"])
    start = 0
    while opening := _INLINE_RESULT.search(text, start):
        closing = f"</{opening['tag']}>" if opening["tag"] else "```"
        end = text.find(closing, opening.end())
        if end < 0 or not read_written_calls(text[start : opening.start()]):
            break
        yield message | {"content": text[start : opening.start()]}
        yield {"role": "tool", "content": unfence(text[opening.end() : end].strip())}
        start = end + len(closing)
    if not start:
        yield message
    elif text[start:].strip():
        yield message | {"content": text[start:]}


def _as_tag(token: re.Match[str]) -> str:
    return f"</{token['name']}>" if token["end"] else f"<{token['name']}>"


def _find_markups(
    written: dict[int, WrittenCalls], following: dict[int, Json], declared: Collection[str]
) -> set[str]:
    """Return the kinds of markup that the conversation shows to be calls."""
    markups: set[str] = set()
    for index, calls in written.items():
        after = following.get(index)
        is_result = after is not None and (
            after["role"] == "tool"
            or starts_as_result(after["content"])
            or _LIKE_A_RESULT.match(after["content"])
        )
        is_plainly_a_call = calls.markup == "action_tag" or (after and calls.markup == "json")
        if is_result or is_plainly_a_call or calls.tools <= set(declared):
            markups.add(calls.markup)
    answered = [index for index in written if index in following]
    # An answer may have a line such as "Action: call the customer", but not nearly every answer.
    is_habit = len(answered) >= max(1, _COMMON_SHARE * len(following))
    if markups or not is_habit:
        return markups
    found: set[str] = {written[index].markup for index in answered}
    if found == {"label"} or _share_a_line([following[index]["content"] for index in answered]):
        return found
    if len(answered) >= _MIN_REPEATS:
        raise BadRecordError(f"nearly every reply ends in what may be a command; {OPTIONS}")
    return set()


def _share_a_line(texts: list[str]) -> bool:
    """Return whether most texts start or end with the same line, as a program's do."""
    lines = [text.strip().splitlines() or [""] for text in texts]
    counts = Counter(edge for text in lines if len(text) > 1 for edge in {text[0], text[-1]})
    return max(counts.values(), default=0) >= max(_MIN_REPEATS, len(texts) / 2)


def _choose_calls(
    written: dict[int, WrittenCalls], following: dict[int, Json], markups: Collection[str]
) -> dict[int, WrittenCalls]:
    """Return the replies that are calls, by their index."""
    calls = {index: item for index, item in written.items() if item.markup in markups}
    used = {tool for index, item in calls.items() if index in following for tool in item.tools}
    # A last reply may show some code as its answer. A call has a language that has run before.
    return {
        index: item
        for index, item in calls.items()
        if index in following or item.markup != "fence" or item.tools <= used
    }


def _rewrite(messages: list[Json], calls: dict[int, WrittenCalls]) -> Iterator[Json]:
    for index, message in enumerate(messages):
        text = message["content"]
        if written := calls.get(index):
            yield message | {"content": written.thought, "tool_calls": written.calls}
        elif message["role"] == "assistant":
            yield message | {"content": read_written_answer(text)}
        elif index - 1 in calls and message["role"] == "user" and not is_verdict(text):
            yield {"role": "tool", "content": text}
        else:
            yield message
