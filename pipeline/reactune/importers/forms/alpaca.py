"""Alpaca files: `instruction`, `input` and an `output` that holds the whole run as one text."""

from collections.abc import Iterator

from reactune.dialects.messages import BadRecordError
from reactune_serve.base.json_values import Json

NAME = "Alpaca"


def matches(record: Json) -> bool:
    return "instruction" in record and "output" in record


def conversations(record: Json) -> Iterator[list[Json]]:
    question = [record["instruction"], record.get("input") or ""]
    history = record.get("history") or []
    if not isinstance(history, list) or not all(_is_pair(pair) for pair in history):
        raise BadRecordError('"history" is not a list of [question, reply] pairs')
    if not all(isinstance(text, str) for text in [*question, record["output"]]):
        raise BadRecordError('"instruction", "input" and "output" must be text')
    listed: list[Json] = []
    for asked, output in [*history, ("\n\n".join(filter(None, question)), record["output"])]:
        listed += [{"role": "user", "content": asked}, {"role": "assistant", "content": output}]
    yield listed


def _is_pair(pair: object) -> bool:
    return isinstance(pair, list) and [type(text) for text in pair] == [str, str]
