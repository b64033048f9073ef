"""Tells a new value of a slot from a changed rule that stands in the slot's place.

Fixed text must match exactly, so an edit can hide only inside a slot or at its edge. Each slot
therefore accepts only values of the kind that it held in the recording.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from reactune.prompts.units import DATE, count_words, ends_a_sentence, phrases, sentences, tokens
from reactune_serve.model.manifest import Slot

_MAX_VALUE_CHARS = 80
_MAX_VALUE_WORDS = 6
_SPARE_CHARS = 20
"""A value may be twice as long as the longest that was seen, and this much more."""
_MIN_OPEN_VALUES = 3
_MAX_VERSIONS = 4
"""Up to this many values, of which each replaced the last for good, are edits of a rule."""
_MIN_NEW_SHARE = 0.1
"""If this share of the values was seen only once, new ones are usual. (Good-Turing's estimate.)"""
_USUAL_SHARE = 0.8
_MIN_OPEN_PASSAGES = 5
_MAX_KNOWN_PASSAGES = 500
_MIN_LINES = 50
_MAX_LINE_STARTS = 4
_LINES_PER_START = 3
_EDITED_SHARE = 0.5
"""A line that has this share of a known passage's phrases is an edit of that passage."""
_LINE_START_CHARS = 32
_MAX_ALTERNATIVES = 32
_MIN_CLAUSE_WORDS = 3
_SPARE_WORDS = 3
_LABEL_CHARS = 80
_LABEL = re.compile(r"(?:[:：>\]】\"`-]|\n#[^\n]*\n)\s*\Z")
_FULL_NAME = re.compile(r"\s*[A-Z][^\W\d]+(?: [A-Z][^\W\d]+){1,3}")
_DIGITS = re.compile(r"\d+")


def is_short(values: Sequence[str]) -> bool:
    """Return whether each value is a few words, such as a name, and not a sentence or more."""
    if any(len(value) > _MAX_VALUE_CHARS or ends_a_sentence(value) for value in values):
        return False
    return all(count_words(value) <= _MAX_VALUE_WORDS for value in values)


def describe_slot(values: Sequence[str], before: str = "") -> Slot:
    """Return the slot that holds these values, which come in the order of the recording.

    `before` is the fixed text in front of the slot.
    """
    counts = Counter(values)
    if all(DATE.fullmatch(value) for value in counts):
        return Slot(kind="date")
    if _are_versions(values, counts) or _are_alternatives(counts, before):
        commonest, count = counts.most_common(1)[0]
        usual = commonest if count >= _USUAL_SHARE * len(values) else None
        return Slot(kind="choice", values=sorted(counts), usual=usual)
    max_chars = 2 * max(map(len, counts)) + _SPARE_CHARS
    if all(_is_one_word(value) and _DIGITS.search(value) for value in counts):
        return Slot(kind="id", max_chars=max_chars)
    if is_short(list(counts)):
        max_words = math.ceil(max(map(count_words, counts))) + _SPARE_WORDS
        return Slot(kind="value", max_chars=max_chars, max_words=max_words)
    return _describe_long_slot(values, max_chars)


def _describe_long_slot(values: Sequence[str], max_chars: int) -> Slot:
    counts = Counter(values)
    lines = Counter(line for value in values for line in _lines(value))
    line_counts = Counter(len(_lines(value)) for value in values)
    slot = Slot(
        kind="text",
        max_chars=max_chars,
        max_lines=max(line_counts),
        one_sentence_a_line=lines.total() >= _MIN_LINES and all(map(_is_one_sentence, lines)),
        line_starts=_common_starts(list(lines)),
        paragraphs=any("\n\n" in value for value in counts),
    )
    if _new_share(lines) < _MIN_NEW_SHARE and len(lines) <= _MAX_KNOWN_PASSAGES:
        slot.kind, slot.values = "passages", sorted(lines)
        # In a slot that may be empty, only its mark tells a new passage from an added rule.
        can_tell = bool(slot.line_starts) or 0 not in line_counts
        slot.new_passages = can_tell and len(lines) >= _MIN_OPEN_PASSAGES
        return slot
    if not any(map(ends_a_sentence, counts)):
        return Slot(kind="value", max_chars=max_chars)
    # A line that many requests have may be an optional rule, so an edit of it must be noticed.
    often = max(_MIN_OPEN_VALUES, _MIN_NEW_SHARE * len(values))
    slot.values = sorted(line for line, count in lines.items() if count >= often)
    if line_counts[max(line_counts)] < max(2, _MIN_NEW_SHARE * len(values)):
        # A count that many values reach is a retriever's limit. A rare one is only chance.
        slot.max_lines = 2 * max(line_counts)
    return slot


class SlotCheck:
    """Says whether a slot accepts a value, in time that is linear in the value's length."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._known = frozenset(slot.values)
        self._phrase_counts: dict[str, int] = {}
        self._passage_by_phrase: dict[tuple[str, ...], str] = {}
        """Only for the phrases that one passage has. The others are a common way of writing."""
        if slot.new_passages or slot.kind == "text":
            self._index_passages()

    def accepts(self, value: str) -> bool:
        """Return whether `value` is of the kind that the slot holds."""
        slot = self._slot
        if slot.kind == "choice":
            return value in self._known or value == slot.usual
        if slot.max_chars is not None and len(value) > slot.max_chars:
            return False
        if slot.kind == "date":
            return DATE.fullmatch(value) is not None
        if slot.kind == "id":
            return _is_one_word(value)
        if slot.kind == "value":
            is_too_long = slot.max_words is not None and count_words(value) > slot.max_words
            return not (is_too_long or ends_a_sentence(value))
        lines = _lines(value)
        if not self._has_usual_layout(value, lines):
            return False
        if slot.kind == "passages":
            return self._accepts_passages(lines)
        new_lines = (line for line in lines if line not in self._known)
        return not (self._known and any(map(self._is_edit, new_lines)))

    def _has_usual_layout(self, value: str, lines: list[str]) -> bool:
        slot = self._slot
        if slot.max_lines is not None and len(lines) > slot.max_lines:
            return False
        if not slot.paragraphs and "\n\n" in value:
            return False
        if slot.one_sentence_a_line and not all(map(_is_one_sentence, lines)):
            return False
        return not slot.line_starts or all(line_start(line) in slot.line_starts for line in lines)

    def _accepts_passages(self, lines: list[str]) -> bool:
        new_lines = [line for line in lines if line not in self._known]
        if not new_lines:
            return True
        is_added_to_known = len(new_lines) < len(lines) and not self._slot.line_starts
        if is_added_to_known or not self._slot.new_passages:
            return False
        return not any(map(self._is_edit, new_lines))

    def _is_edit(self, line: str) -> bool:
        shared = Counter(self._passage_by_phrase.get(phrase) for phrase in phrases(line))
        return any(
            count >= _EDITED_SHARE * self._phrase_counts[passage]
            for passage, count in shared.items()
            if passage is not None
        )

    def _index_passages(self) -> None:
        phrases_of = {passage: phrases(passage) for passage in self._known}
        counts = Counter(phrase for found in phrases_of.values() for phrase in found)
        for passage, found in phrases_of.items():
            own_phrases = [phrase for phrase in found if counts[phrase] == 1]
            self._passage_by_phrase |= dict.fromkeys(own_phrases, passage)
            self._phrase_counts[passage] = len(found)


def line_start(line: str) -> str:
    """Return the first token of a line, with any number in it written as 0."""
    first_tokens = tokens(line.lstrip()[:_LINE_START_CHARS])[:1]
    return _DIGITS.sub("0", "".join(first_tokens))


def _is_one_word(value: str) -> bool:
    return value.isascii() and value.split() == [value]


def _is_one_sentence(line: str) -> bool:
    return len(sentences(line)) == 1


def _lines(value: str) -> list[str]:
    return [line for line in map(str.strip, value.split("\n")) if line]


def _new_share(counts: Counter[str]) -> float:
    return sum(count == 1 for count in counts.values()) / max(counts.total(), 1)


def _are_versions(values: Sequence[str], counts: Counter[str]) -> bool:
    """Return whether the values are versions of one rule, and not data of each request."""
    if len(counts) > 1 and all(map(_FULL_NAME.fullmatch, counts)):
        return False
    if len(counts) < _MIN_OPEN_VALUES:
        return True
    if len(counts) > _MAX_VERSIONS or _new_share(counts) >= _MIN_NEW_SHARE:
        return False
    return len(list(groupby(values))) == len(counts)


def _are_alternatives(counts: Counter[str], before: str) -> bool:
    """Return whether the values are rules of which each request has one, such as a limit by tier.

    Retrieved passages recur too, but there are more of them, and a label announces them.
    """
    if len(counts) > _MAX_ALTERNATIVES or _new_share(counts) >= _MIN_NEW_SHARE:
        return False
    if all(map(_FULL_NAME.fullmatch, counts)):
        return False
    is_few = len(counts) <= _MAX_VERSIONS
    if max(map(count_words, counts)) < _MIN_CLAUSE_WORDS:
        return is_few and any(map(_DIGITS.search, counts))
    has_marks = bool(_common_starts([line for value in counts for line in _lines(value)]))
    return is_few or not (_LABEL.search(before[-_LABEL_CHARS:]) or has_marks)


def _common_starts(lines: list[str]) -> list[str]:
    """Return the marks, such as `-`, with which all the lines start, if they have any."""
    starts = set(map(line_start, lines))
    if len(starts) > _MAX_LINE_STARTS or len(lines) < _LINES_PER_START * len(starts):
        return []
    return sorted(starts)
