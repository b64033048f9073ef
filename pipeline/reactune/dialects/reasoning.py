"""Splits a thinking model's private text from its reply, so that drafts are never run."""

import re
from typing import NamedTuple

_OPENING = re.compile(r"^[ \t]*<(think|thinking)>", re.MULTILINE)
# The opening tag can be part of the prompt. A closing tag alone counts only where a reply could
# start after it, so that an answer may still talk about the tag.
_LONE_CLOSING = re.compile(
    r"^[ \t]*</think(?:ing)?>"
    r"|</think(?:ing)?>(?=[ \t]*(?:\n|\{|[*#]{0,3}(?:Thought|Action|Final Answer)\b))",
    re.MULTILINE,
)
_REPLY_BEGUN = re.compile(r"^\W{0,8}(?:final answer|action input)|finish\[", re.I | re.MULTILINE)


class Parts(NamedTuple):
    reasoning: str
    text: str
    unclosed: bool


def split_reasoning(content: str) -> Parts:
    if "think" not in content:
        return Parts("", content, False)
    opening = _OPENING.search(content)
    if opening and _REPLY_BEGUN.search(content, 0, opening.start()):
        return Parts("", content, False)
    if opening:
        inside, closed, after = content[opening.end() :].partition(f"</{opening[1]}>")
        return Parts(inside.strip(), content[: opening.start()] + after, not closed)
    if closing := _LONE_CLOSING.search(content):
        return Parts(content[: closing.start()].strip(), content[closing.end() :], False)
    return Parts("", content, False)
