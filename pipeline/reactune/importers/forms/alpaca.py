"""Reads Alpaca records: `instruction`, `input`, and the whole run as one text in `output`."""

from collections.abc import Iterator

from reactune.dialects.messages import BadRecordError
from reactune_serve.base.json_values import Json

NAME = "Alpaca"


def matches(record: Json) -> bool:
    """Return whether the record has an `instruction` and an `output`."""
    return "instruction" in record and "output" in record


def read_conversations(record: Json) -> Iterator[list[Json]]:
    """Yield the record's one run, which starts with the turns in its optional `history`."""
    question_parts = [record["instruction"], record.get("input") or ""]
    history = record.get("history") or []
    if not isinstance(history, list) or not all(_is_text_pair(pair) for pair in history):
        raise BadRecordError('"history" is not a list of [question, reply] pairs')
    if not all(isinstance(text, str) for text in [*question_parts, record["output"]]):
        raise BadRecordError('"instruction", "input" and "output" must be text')
    last_question = "\n\n".join(part for part in question_parts if part)
    messages: list[Json] = []
    for question, reply in [*history, (last_question, record["output"])]:
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": reply})
    yield messages


def _is_text_pair(pair: object) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and all(isinstance(text, str) for text in pair)
