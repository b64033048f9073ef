"""Alpaca files: `instruction`, `input` and an `output` that holds the whole run as one text."""

import re

from reactune.dialects.labels import sections
from reactune.importers.messages import BadRecordError
from reactune.trajectory import Json

NAME = "Alpaca"


def matches(record: Json) -> bool:
    return "instruction" in record and "output" in record


def messages(record: Json) -> list[Json]:
    question = [record["instruction"], record.get("input") or ""]
    history = record.get("history") or []
    if not isinstance(history, list) or not all(_is_pair(pair) for pair in history):
        raise BadRecordError('"history" is not a list of [question, reply] pairs')
    if not all(isinstance(text, str) for text in [*question, record["output"]]):
        raise BadRecordError('"instruction", "input" and "output" must be text')
    listed = [{"role": "system", "content": record["system"]}] if record.get("system") else []
    for asked, output in [*history, ("\n\n".join(filter(None, question)), record["output"])]:
        listed += [{"role": "user", "content": asked}, *_split(output.replace("\r\n", "\n"))]
    return listed


def _is_pair(pair: object) -> bool:
    return isinstance(pair, list) and [type(text) for text in pair] == [str, str]


def _split(output: str) -> list[Json]:
    """Make each observation a message of its own, so that it can be kept from the loss."""
    starts = [("assistant", 0)]
    for section in sections(output):
        observing = starts[-1][0] == "user"
        if section.label == "observation" and not observing:
            starts.append(("user", section.start))
        elif observing and re.fullmatch("thought|action|finalanswer", section.label):
            starts.append(("assistant", section.start))
    ends = [start for _, start in starts[1:]] + [len(output)]
    return [
        {"role": role, "content": output[start:end].strip()}
        for (role, start), end in zip(starts, ends, strict=True)
    ]
