"""Finds labels such as `Thought:` and `Action:` at the start of lines, outside code blocks."""

import re
from dataclasses import dataclass
from itertools import pairwise

_NAMES = r"thought|action[ _]?input|action|observation|final[ _]?answer|question"
_LABEL = re.compile(
    rf"[ \t]{{0,8}}(?:(?:#{{1,6}}|[->]|\d{{1,3}}\.)[ \t])?(?P<mark>[*_`]{{0,3}})(?P<name>{_NAMES})"
    r"(?:[ \t]?\d{1,4})?(?:(?P=mark)[ \t]?[:：]|[ \t]?[:：](?P=mark)|[ \t]?[:：])",
    re.IGNORECASE,
)
_FENCE = re.compile(r"[ \t]*(?P<fence>`{3,}+|~{3,}+)(?P<language>[^`]*)")
_FENCE_AFTER_LABEL = re.compile(r"[ \t]*(?P<fence>`{3,})(?P<language>[\w+-]*)[ \t]*")
_CLOSING_FENCES = ("```", "````", "~~~")

PLAIN_THOUGHT = r"(?:Thought(?: \d{1,4})?: (?P<thought>[^\n`]*)\n)?"
"""The start of a pattern for a step in exactly the requested format, which is faster to parse."""


@dataclass
class Section:
    """A label and the text up to the next label, as positions in the whole text."""

    label: str
    """thought, action, actioninput, observation, finalanswer or question; "" before the first."""
    start: int
    body_start: int
    """The position just after the label."""
    end: int


def sections(text: str) -> list[Section]:
    """Split `text` at its labels. The first section is whatever comes before any label."""
    result = [Section("", 0, 0, len(text))]
    inside_block: list[Section] = []
    open_fence = ""
    position = 0
    for line in text.split("\n"):
        if label := _LABEL.match(line):
            name = re.sub("[ _]", "", label["name"].lower())
            section = Section(name, position, position + label.end(), len(text))
            if open_fence:
                inside_block.append(section)
            else:
                result.append(section)
                if fence := _FENCE_AFTER_LABEL.fullmatch(line, label.end()):
                    open_fence = fence["fence"]
        elif fence := _FENCE.fullmatch(line):
            if not open_fence:
                open_fence = fence["fence"]
            elif fence["fence"].startswith(open_fence) and not fence["language"].strip():
                open_fence = ""
                inside_block = []
        position += len(line) + 1
    result += inside_block  # Labels in a code block that never closes do count.
    for section, following in pairwise(result):
        section.end = following.start
    return result


def strip_wrapping(text: str) -> str:
    """Remove a code fence around a reply, and a piece of the stop string left at its end."""
    text = _strip_partial_stop(text.strip())
    if any(section.label in ("action", "finalanswer") for section in sections(text)):
        if _is_wrapped_in_fence(text):
            return unfence(text)
        if text.count("```") % 2:  # The opening fence may have been the end of the prompt.
            return text.removesuffix("\n```")
        return text
    # There is no step outside a code block, so the model has put its step inside one.
    lines = text.split("\n")
    fences = [index for index, line in enumerate(lines) if _is_fence(line)]
    if len(fences) < 2:
        return text
    first, last = fences[0], fences[-1]
    return "\n".join(lines[:first] + lines[first + 1 : last])


def unfence(text: str) -> str:
    """Remove a fence that opens `text`, with its closing line and whatever follows that."""
    first_line, _, rest = text.partition("\n")
    if not _is_fence(first_line):
        return text
    lines = rest.split("\n")
    closing = [index for index, line in enumerate(lines) if line.strip() in _CLOSING_FENCES]
    if not closing:
        return rest
    return "\n".join(lines[: closing[-1]])


def escape_labels(text: str) -> str:
    """Put a backslash before each line, except the first, that would be read as a label."""
    first_line, *other_lines = text.split("\n")
    lines = [first_line]
    for line in other_lines:
        if _needs_escape(line):
            line = "\\" + line
        lines.append(line)
    return "\n".join(lines)


def unescape_labels(text: str) -> str:
    """Strip the text, and remove the backslashes that `escape_labels` added."""
    first_line, *other_lines = text.strip().split("\n")
    lines = [first_line]
    for line in other_lines:
        if line.startswith("\\") and _needs_escape(line):
            line = line[1:]
        lines.append(line)
    return "\n".join(lines)


def read_thought(text: str, before: list[Section]) -> str:
    """Return the thought in the sections before an action. Its label may be in the prompt."""
    if not before:
        return ""
    for section in before:
        if section.label == "thought":
            return unescape_labels(text[section.body_start : before[-1].end])
    return unescape_labels(text[: before[0].end]).strip("`\n")


def thought_line(thought: str) -> str:
    """Return the `Thought:` line of a step, or an empty string if it has no thought."""
    return f"Thought: {escape_labels(thought)}" if thought else ""


def _strip_partial_stop(text: str) -> str:
    """Remove a last line that is the start of the word `Observation`."""
    head, _, last_line = text.rpartition("\n")
    word = last_line.strip(" *0123456789")
    if head and len(last_line) > 1 and word and "Observation".startswith(word):
        return head.rstrip()
    return text


def _is_fence(line: str) -> bool:
    return bool(_FENCE.fullmatch(line))


def _is_wrapped_in_fence(text: str) -> bool:
    first_line, _, rest = text.partition("\n")
    return _is_fence(first_line) and bool(_LABEL.match(rest)) and text.endswith("```")


def _needs_escape(line: str) -> bool:
    """Return whether a line, without its backslashes, is a label or a piece of the stop string."""
    line = line.lstrip("\\")
    return bool(_LABEL.match(line)) or (len(line) > 1 and "Observation".startswith(line))
