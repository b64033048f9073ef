"""Reads a scratchpad: a history that a client keeps as text inside one user message."""

import re
from collections.abc import Iterator

from reactune.dialects.labels import sections
from reactune.dialects.transcript import split_transcripts
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune_serve.base.json_values import Json

_OPEN_LABEL = re.compile(r"(?:^|\n)[ \t]*Thought ?\d{0,4}[:：]$")
_MAX_OPEN_LABEL_LENGTH = 32
_EMPTY_THOUGHT = re.compile(r"^(Thought:) {0,2}(?=Action:|Final Answer:|```)", re.MULTILINE)
_STEP_OBJECT = re.compile(
    r'(?:```\w{0,8}\s{0,8})?(?P<object>\{\s*"(?:thought|tool_names|action)"\s*:)'
)


def without_open_label(text: str) -> str:
    """Return the text without a final `Thought:`, with which a prompt asks for the next step."""
    text = text.rstrip()
    label = _OPEN_LABEL.search(text, max(len(text) - _MAX_OPEN_LABEL_LENGTH, 0))
    return text[: label.start()] if label else text


def break_after_empty_thought(scratchpad: str) -> str:
    """Return the scratchpad with a line break after each `Thought:` that has no thought.

    A client appends a reply directly to the prompt's `Thought:`. So if the reply starts with its
    action, both labels are on one line.
    """
    return _EMPTY_THOUGHT.sub("\\1\n", scratchpad)


def scratchpad_start(text: str) -> int:
    """Return where the first step starts in a user's message, or its length if it holds none."""
    starts = [part.start for part in sections(text) if part.label in ("thought", "action")]
    if step_object := _STEP_OBJECT.search(text):
        starts.append(step_object.start())
    return min(starts, default=len(text))


def split_scratchpad(message: Json) -> list[Json]:
    """Split a user's message into its question and a message for each step and each result.

    A message that holds no steps with results is returned unchanged.
    """
    text = break_after_empty_thought(without_open_label(message["content"]))
    start = scratchpad_start(text)
    question, scratchpad = text[:start], text[start:]
    if not question.strip() or "observation" in _labels(question):
        return [message]
    history = _split_steps(scratchpad)
    if not history:
        return [message]
    return [message | {"content": question}, *history]


def _labels(text: str) -> set[str]:
    return {part.label for part in sections(text)}


def _split_steps(scratchpad: str) -> list[Json]:
    labels = _labels(scratchpad)
    if "action" not in labels:
        return list(_split_json_steps(scratchpad))
    if "observation" not in labels:
        return []
    return list(split_transcripts([{"role": "assistant", "content": scratchpad}]))


def _split_json_steps(text: str) -> Iterator[Json]:
    """Yield each JSON step as a reply, and the text up to the next step as its result."""
    step = _STEP_OBJECT.search(text)
    while step:
        try:
            _, step_end = read_value(text, step.start("object"))
        except ValueSyntaxError:
            return
        yield {"role": "assistant", "content": text[step.start("object") : step_end]}
        step = _STEP_OBJECT.search(text, step_end)
        result_end = step.start() if step else len(text)
        result = text[step_end:result_end].strip().removeprefix("```")
        yield {"role": "user", "content": without_open_label(result).strip()}
