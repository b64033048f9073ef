"""Splits a run that was logged as one text, so that its observations stay out of the loss."""

from collections.abc import Iterator, Sequence

from reactune.dialects.base import message_text
from reactune.dialects.labels import sections
from reactune.trajectory import Json


def split_transcripts(messages: Sequence[Json]) -> Iterator[Json]:
    """An observation inside a reply is a real one unless a tool's result follows the reply."""
    for message, following in zip(messages, [*messages[1:], {}], strict=False):
        next_text = message_text(following)
        answered = following.get("role") == "tool" or next_text.lstrip().startswith("Observation")
        if message.get("role") != "assistant" or message.get("tool_calls") or answered:
            yield message
        else:
            for role, text in _parts(message_text(message).replace("\r\n", "\n")):
                yield (message if role == "assistant" else {}) | {"role": role, "content": text}


def _parts(text: str) -> Iterator[tuple[str, str]]:
    role, start, acted = "assistant", 0, False
    for section in sections(text):
        if role == "assistant":
            changes = acted and section.label == "observation"
        else:
            changes = section.label in ("thought", "action", "finalanswer")
        if changes:
            yield role, text[start : section.start].strip()
            role, start = "user" if role == "assistant" else "assistant", section.start
        acted = acted or section.label == "action"
    yield role, text[start:].strip()
