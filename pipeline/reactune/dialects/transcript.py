"""Splits a run that was logged as one text, so that the student is not trained on its results."""

from collections.abc import Iterator, Sequence

from reactune.dialects.base import message_text
from reactune.dialects.labels import sections
from reactune_serve.base.json_values import Json


def split_transcripts(messages: Sequence[Json]) -> Iterator[Json]:
    """Yield the messages, with each observation inside a reply moved to its own user message.

    If any result already has its own message, nothing is split: an observation inside a reply
    was then invented by the model.
    """
    if any(map(_is_result, messages)):
        yield from messages
        return
    for message in messages:
        if message.get("role") == "assistant" and not message.get("tool_calls"):
            yield from _split_reply(message)
        else:
            yield message


def _is_result(message: Json) -> bool:
    role, text = message.get("role"), message_text(message)
    return role == "tool" or (role == "user" and text.lstrip().startswith("Observation"))


def _split_reply(reply: Json) -> Iterator[Json]:
    text = message_text(reply).replace("\r\n", "\n")
    current = reply
    start = 0
    after_action = False
    for section in sections(text):
        if current is reply:
            role_changes = after_action and section.label == "observation"
        else:
            role_changes = section.label in ("thought", "action", "finalanswer")
        if role_changes:
            yield current | {"content": text[start : section.start].strip()}
            current = {"role": "user"} if current is reply else reply
            start = section.start
        if section.label == "action":
            after_action = True
    yield current | {"content": text[start:].strip()}
