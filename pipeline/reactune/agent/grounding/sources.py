"""The texts of a conversation from which a step can copy a value."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from reactune.core.trajectory import Step, UserTurn, with_history
from reactune.core.words import CJK
from reactune_serve.model.manifest import ValueSource

_LETTER = rf"[^\W_{CJK}]"
_INSIDE_WORD = re.compile(rf"(?<={_LETTER}){_LETTER}|(?<=\d)[.,]\d|(?<=\d[.,])\d")
"""Matches at a position where no copied value starts or ends, such as the middle of `3.50`."""
_UNIT = re.compile(rf"(?:{_LETTER}|(?<=\d)[.,](?=\d))++|\S")
_LINE_PARTS = re.compile(r"[|\t]")
_LIST_PARTS = re.compile(r"[,;:=] |[，、；：]")
_MAX_OCCURRENCES = 100
"""A value is looked for this many times in one text, so that no text makes a check slow."""
_MAX_SPANNED_CHARS = 8000
"""A grammar offers spans of only so much text, from the latest backwards."""


@dataclass(frozen=True)
class Sources:
    """What the model has been shown before a step."""

    turns: Sequence[UserTurn | Step]
    slots: Sequence[str] = ()
    """The values of the prompt's slots."""

    def has(self, source: ValueSource, value: str) -> bool:
        """Return whether `value` can be copied from that source."""
        if source == "last_result":
            return value in self._last_results
        if source == "result_field":
            return value in self._fields
        return any(_has_span(text, value) for text in self._texts[source])

    def values(self, source: ValueSource, max_units: int) -> Iterator[str]:
        """Yield what a source offers. A span has at most `max_units`, as `count_units` counts."""
        if source == "last_result":
            yield from self._last_results
        elif source == "result_field":
            yield from self._fields
        else:
            remaining = _MAX_SPANNED_CHARS
            for text in reversed(self._texts[source]):
                yield from _spans(text[:remaining], max_units)
                remaining = max(remaining - len(text), 0)

    @cached_property
    def _steps(self) -> list[Step]:
        return [turn for turn in with_history(self.turns) if isinstance(turn, Step)]

    @cached_property
    def _results(self) -> list[str]:
        return [result for step in self._steps for result in _good_results(step)]

    @cached_property
    def _last_results(self) -> list[str]:
        last = next((step for step in reversed(self._steps) if step.calls), Step())
        return _good_results(last)

    @cached_property
    def _fields(self) -> dict[str, None]:
        return dict.fromkeys(field for result in self._results for field in _fields_of(result))

    @cached_property
    def _texts(self) -> dict[ValueSource, list[str]]:
        user_turns = [turn for turn in with_history(self.turns) if isinstance(turn, UserTurn)]
        return {
            "user": [turn.text for turn in user_turns],
            "slot": [*self.slots, *(turn.context for turn in user_turns)],
            # JSON may spell a text with escapes, and its fields have the text itself.
            "result_text": [*self._results, *(field for field in self._fields if " " in field)],
            "earlier_answer": [step.answer for step in self._steps if step.answer],
        }


def count_units(value: str) -> int:
    """Count the words, the marks and the Chinese characters of a value."""
    return len(_UNIT.findall(value))


def _good_results(step: Step) -> list[str]:
    """Return the results without the errors, which often repeat the model's own wrong value."""
    return [call.observation.strip() for call in step.calls if call.observation and not call.failed]


def _has_span(text: str, value: str) -> bool:
    start = -1
    for _ in range(_MAX_OCCURRENCES):
        start = text.find(value, start + 1)
        if start < 0:
            return False
        if not (_INSIDE_WORD.match(text, start) or _INSIDE_WORD.match(text, start + len(value))):
            return True
    return True


def _spans(text: str, max_units: int) -> Iterator[str]:
    units = [unit.span() for unit in _UNIT.finditer(text)]
    for index, (start, _) in enumerate(units):
        for _, end in units[index : index + max_units]:
            yield text[start:end]


def _fields_of(result: str) -> Iterator[str]:
    """Yield the keys and values of JSON, or the lines, cells and list items of other text."""
    yield result
    try:
        value = json.loads(result, parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        for line in result.splitlines():
            yield line.strip()
            for cell in _LINE_PARTS.split(line):
                yield from (part.strip() for part in (cell, *_LIST_PARTS.split(cell)))
    else:
        yield from _json_texts(value)


def _json_texts(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield from item
            waiting.extend(item.values())
        elif isinstance(item, list):
            waiting.extend(item)
        elif isinstance(item, str):
            yield item
