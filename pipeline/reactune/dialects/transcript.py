"""Splits a run that was logged as one text, so that its observations stay out of the loss."""

from collections.abc import Iterator, Sequence

from reactune.dialects.base import message_text
from reactune.dialects.labels import sections
from reactune_serve.base.json_values import Json


def split_transcripts(messages: Sequence[Json]) -> Iterator[Json]:
    """An observation inside a reply is a real one, unless this log gives results a message."""
    apart = any(map(_is_result, messages))
    for message in messages:
        said = message.get("role") == "assistant" and not message.get("tool_calls")
        if not said or apart:
            yield message
        else:
            for role, text in _parts(message_text(message).replace("\r\n", "\n")):
                yield (message if role == "assistant" else {}) | {"role": role, "content": text}


def _is_result(message: Json) -> bool:
    role, text = message.get("role"), message_text(message)
    return role == "tool" or (role == "user" and text.lstrip().startswith("Observation"))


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
