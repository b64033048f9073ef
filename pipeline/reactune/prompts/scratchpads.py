"""Clients that keep their history as text inside one message."""

import re
from collections.abc import Iterator

from reactune.dialects.labels import sections
from reactune.dialects.transcript import split_transcripts
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune_serve.base.json_values import Json

_OPEN_LABEL = re.compile(r"(?:^|\n)[ \t]*Thought ?\d{0,4}[:：]$")
_GLUED = re.compile(r"^(Thought:) {0,2}(?=Action:|Final Answer:|```)", re.MULTILINE)
_STEP_OBJECT = re.compile(r'(?:```\w{0,8}\s{0,8})?(\{\s*"(?:thought|tool_names|action)"\s*:)')


def without_open_label(text: str) -> str:
    """Without the `Thought:` with which a prompt invites the next step."""
    text = text.rstrip()
    label = _OPEN_LABEL.search(text, max(len(text) - 32, 0))
    return text[: label.start()] if label else text


def unglued(scratchpad: str) -> str:
    """A reply that has no thought lands on the line of the prompt's `Thought:`."""
    return _GLUED.sub("\\1\n", scratchpad)


def scratchpad_start(text: str) -> int:
    """Where the first step starts in a user's message, or its length if it holds none."""
    starts = [part.start for part in sections(text) if part.label in ("thought", "action")]
    found = _STEP_OBJECT.search(text)
    return min([len(text), *starts, *([found.start()] if found else [])])


def unroll(message: Json) -> list[Json]:
    """A user's message as its question and, if steps with results follow, a message for each."""
    text = unglued(without_open_label(message["content"]))
    at = scratchpad_start(text)
    question, scratchpad = text[:at], text[at:]
    if not question.strip() or "observation" in (part.label for part in sections(question)):
        return [message]
    labels = [part.label for part in sections(scratchpad)]
    if "action" in labels:
        whole = {"role": "assistant", "content": scratchpad}
        steps = list(split_transcripts([whole])) if "observation" in labels else []
    else:
        steps = list(_between_objects(scratchpad))
    return [message | {"content": question}, *steps] if steps else [message]


def _between_objects(text: str) -> Iterator[Json]:
    found = _STEP_OBJECT.search(text)
    while found:
        try:
            end = read_value(text, found.start(1))[1]
        except ValueSyntaxError:
            return
        yield {"role": "assistant", "content": text[found.start(1) : end]}
        found = _STEP_OBJECT.search(text, end)
        result = text[end : found.start() if found else None].strip().removeprefix("```")
        yield {"role": "user", "content": without_open_label(result).strip()}
