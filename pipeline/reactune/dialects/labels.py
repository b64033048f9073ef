"""Finds `Thought:`, `Action:` and their kin at line starts, outside code blocks."""

import re
from dataclasses import dataclass
from itertools import pairwise

_NAMES = r"thought|action[ _]?input|action|observation|final[ _]?answer|question"
_LABEL = re.compile(
    rf"[ \t]{{0,8}}(?:(?:#{{1,6}}|[->]|\d{{1,3}}\.)[ \t])?(?P<mark>[*_`]{{0,3}})(?P<name>{_NAMES})"
    r"(?:[ \t]?\d{1,4})?(?:(?P=mark)[ \t]?[:：]|[ \t]?[:：](?P=mark)|[ \t]?[:：])",
    re.IGNORECASE,
)
_FENCE = re.compile(r"[ \t]*(`{3,}+|~{3,}+)([^`]*)")
_LABEL_THEN_FENCE = re.compile(r"[ \t]*(`{3,})([\w+-]*)[ \t]*")
_BACKSLASHES = re.compile(r"^\\+", re.MULTILINE)


PLAIN_THOUGHT = r"(?:Thought(?: \d{1,4})?: (?P<thought>[^\n`]*)\n)?"
"""Starts the pattern of a step written just as asked, which needs no search for its labels."""


@dataclass
class Section:
    label: str
    """thought, action, actioninput, observation, finalanswer or question; "" before the first."""
    start: int
    body_start: int
    end: int


def sections(text: str) -> list[Section]:
    """Cut `text` at its labels. The first section is whatever stands before any label."""
    found = [Section("", 0, 0, len(text))]
    fence, hidden, at = "", list[Section](), 0
    for line in text.split("\n"):
        label = _LABEL.match(line)
        if label:
            name = re.sub("[ _]", "", label["name"].lower())
            (hidden if fence else found).append(Section(name, at, at + label.end(), len(text)))
        marker = _LABEL_THEN_FENCE.fullmatch(line, label.end()) if label else _FENCE.fullmatch(line)
        if marker and not fence:
            fence = marker[1]
        elif marker and not label and marker[1].startswith(fence) and not marker[2].strip():
            fence, hidden = "", []
        at += len(line) + 1
    found += hidden  # A block that never closes hides nothing.
    for section, following in pairwise(found):
        section.end = following.start
    return found


def visible_steps(text: str) -> str:
    """Drop the fence around a fenced reply, and a piece of the stop string left at its end."""
    text = text.strip()
    head, _, last = text.rpartition("\n")
    if head and len(last) > 1 and "Observation".startswith(last.strip(" *0123456789") or "-"):
        text = head.rstrip()
    if any(section.label in ("action", "finalanswer") for section in sections(text)[1:]):
        if _is_fence(text.partition("\n")[0]) and _wraps(text):
            return unfence(text)
        # The opening fence may have been the end of the prompt.
        return text.removesuffix("\n```") if text.count("```") % 2 else text
    # No step stands outside a code block, so the model has put its step inside one.
    lines = text.split("\n")
    fences = [i for i, line in enumerate(lines) if _is_fence(line)]
    if len(fences) < 2:
        return text
    first, final = fences[0], fences[-1]
    return "\n".join(lines[:first] + lines[first + 1 : final])


def unfence(text: str) -> str:
    """Remove a fence that opens `text`, with its closing line and whatever follows that."""
    first, _, rest = text.partition("\n")
    if not _is_fence(first):
        return text
    lines = rest.split("\n")
    closing = [i for i, line in enumerate(lines) if line.strip() in ("```", "````", "~~~")]
    return "\n".join(lines[: closing[-1]]) if closing else rest


def _is_fence(line: str) -> bool:
    return bool(_FENCE.fullmatch(line))


def _wraps(text: str) -> bool:
    return bool(_LABEL.match(text.partition("\n")[2])) and text.endswith("```")


def protect(text: str) -> str:
    """Put a backslash before each later line of a value that would be read as a label."""
    first, *rest = text.split("\n")
    return "\n".join([first, *("\\" + line if _reads_as_syntax(line) else line for line in rest)])


def unprotect(text: str) -> str:
    first, *rest = text.strip().split("\n")
    plain = (line[1:] if line[:1] == "\\" and _reads_as_syntax(line) else line for line in rest)
    return "\n".join([first, *plain])


def _reads_as_syntax(line: str) -> bool:
    bare = _BACKSLASHES.sub("", line)
    return bool(_LABEL.match(bare)) or (len(bare) > 1 and "Observation".startswith(bare))


def thought_of(text: str, before: list[Section]) -> str:
    """The thought in the sections before an action. Its label may have been in the prompt."""
    labelled = [section for section in before if section.label == "thought"]
    if labelled:
        return unprotect(text[labelled[0].body_start : before[-1].end])
    return unprotect(text[: before[0].end]).strip("`\n") if before else ""


def thought_line(thought: str) -> str:
    return f"Thought: {protect(thought)}" if thought else ""
