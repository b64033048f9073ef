"""Splits a thinking model's private text from its reply, so that a draft call is never run."""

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


class SplitReply(NamedTuple):
    """A reply, split into the model's private reasoning and the rest of its text."""

    reasoning: str
    text: str
    unclosed: bool
    """True when the reply ended inside its `<think>` block."""


def split_reasoning(content: str) -> SplitReply:
    """Split off the `<think>` block. A tag after the start of a step is ordinary text."""
    if "think" not in content:
        return SplitReply("", content, False)
    opening = _OPENING.search(content)
    if opening and _REPLY_BEGUN.search(content, 0, opening.start()):
        return SplitReply("", content, False)
    if opening:
        inside, closing_tag, after = content[opening.end() :].partition(f"</{opening[1]}>")
        return SplitReply(inside.strip(), content[: opening.start()] + after, not closing_tag)
    if closing := _LONE_CLOSING.search(content):
        return SplitReply(content[: closing.start()].strip(), content[closing.end() :], False)
    return SplitReply("", content, False)
