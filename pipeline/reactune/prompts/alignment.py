"""Finds the pieces of text that many prompts have in common, in order."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, takewhile
from operator import eq

from reactune.prompts.slots import is_short, line_start
from reactune.prompts.templates import split_at
from reactune.prompts.units import count_words, sentences, tokens

_Unit = str | None
"""Some fixed text, or None for a slot."""

_MAX_UNITS = 1500
"""Comparing takes quadratic time, so of a longer stretch only the two ends are compared."""
_LABEL_SIGN = re.compile(r"\n\n|[:：<>#=\[【]")
_FULL_STOPS = (".", "?", "!", "。", "？", "！")
_MIN_WORDS_NEXT_TO_TEXT = 3
_MIN_WORDS_INSIDE_TEXT = 6


def fixed_pieces(texts: Sequence[str]) -> list[str]:
    """Return the pieces that all the texts have. `split_at` gives the slots between them."""
    distinct = list(dict.fromkeys(texts))
    pieces = [distinct[0]]
    for text in distinct[1:]:
        if split_at(pieces, text) is None:
            pieces = _narrow(pieces, text)
    pieces = _without_chance_pieces(pieces, distinct)
    return _with_tidy_edges(pieces, slot_values(pieces, distinct))


def slot_values(pieces: Sequence[str], texts: Sequence[str]) -> list[tuple[str, ...]]:
    """Return each slot's values in the texts, which must all have the pieces."""
    return list(zip(*(split_at(pieces, text) or () for text in texts), strict=True))


def _narrow(pieces: list[str], text: str) -> list[str]:
    """Return what the pieces have in common with one more text."""
    narrowed = [""]
    for is_slot, units in groupby(_common_units(pieces, text), lambda unit: unit is None):
        if is_slot:
            narrowed.append("")
        else:
            narrowed[-1] += "".join(filter(None, units))
    return narrowed


def _common_units(pieces: list[str], text: str) -> Iterator[_Unit]:
    """Yield the shared sentences, and the shared tokens of the other sentences."""
    units: list[_Unit] = [unit for piece in pieces for unit in (None, piece)][1:]
    for old, new in _compare(_cut(units, sentences), _cut([text], sentences)):
        if old == new:
            yield from old
            continue
        for old_tokens, new_tokens in _compare(_cut(old, tokens), _cut(new, tokens)):
            yield from old_tokens if old_tokens == new_tokens else [None]


def _cut(units: Sequence[_Unit], cut_text: Callable[[str], list[str]]) -> list[_Unit]:
    smaller: list[_Unit] = []
    for is_slot, group in groupby(units, lambda unit: unit is None):
        smaller += [None] if is_slot else cut_text("".join(filter(None, group)))
    return smaller


def _compare(old: list[_Unit], new: list[_Unit]) -> Iterator[tuple[list[_Unit], list[_Unit]]]:
    """Yield the two lists as pairs of stretches that are either equal or different."""
    start = _count_equal(old, new)
    end = _count_equal(old[start:][::-1], new[start:][::-1])
    yield old[:start], new[:start]
    yield from _compare_middles(old[start : len(old) - end], new[start : len(new) - end])
    yield old[len(old) - end :], new[len(new) - end :]


def _count_equal(old: list[_Unit], new: list[_Unit]) -> int:
    return sum(takewhile(bool, map(eq, old, new)))


def _compare_middles(
    old: list[_Unit], new: list[_Unit]
) -> Iterator[tuple[list[_Unit], list[_Unit]]]:
    if min(len(old), len(new)) and max(len(old), len(new)) > _MAX_UNITS:
        old_end, new_end = (min(len(units), _MAX_UNITS) // 2 for units in (old, new))
        yield from _compare(old[:old_end], new[:new_end])
        old_rest, new_rest = len(old) - old_end, len(new) - new_end
        yield old[old_end:old_rest], new[new_end:new_rest]
        yield from _compare(old[old_rest:], new[new_rest:])
        return
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        yield old[old_start:old_end], new[new_start:new_end]


def _without_chance_pieces(pieces: list[str], texts: Sequence[str]) -> list[str]:
    """Drop the pieces that the values of one slot share by chance, such as ` the `."""
    while len(pieces) > 2:
        short = [is_short(values) for values in slot_values(pieces, texts)]
        inner = zip(pieces[1:-1], short, short[1:], strict=False)
        kept = [piece for piece, before, after in inner if _is_deliberate(piece, before, after)]
        if len(kept) == len(pieces) - 2:
            break
        pieces = [pieces[0], *kept, pieces[-1]]
    return pieces


def _is_deliberate(piece: str, is_short_before: bool, is_short_after: bool) -> bool:
    """Return whether a piece between two slots is the prompt's own text."""
    if is_short_before and ("\n" in piece or (is_short_after and piece.strip())):
        return True
    words = count_words(piece)
    if words and "\n" in piece and _LABEL_SIGN.search(piece):
        return True
    if is_short_before or is_short_after or "\n" in piece:
        return words >= _MIN_WORDS_NEXT_TO_TEXT
    return words >= _MIN_WORDS_INSIDE_TEXT


def _with_tidy_edges(pieces: list[str], values_by_slot: list[tuple[str, ...]]) -> list[str]:
    """Move a slot's first space into the fixed text, and a passage's own marks out of it."""
    pieces = list(pieces)
    for index, values in enumerate(values_by_slot):
        if all(value.startswith(" ") for value in values):
            pieces[index] += " "
        if is_short(values):
            continue
        before, newline, start = pieces[index].rpartition("\n")
        if (newline or not index) and _starts_each_passage(start, values):
            pieces[index] = before + newline
        end, newline, after = pieces[index + 1].partition("\n")
        if end.strip() in _FULL_STOPS and (newline or index + 1 == len(values_by_slot)):
            pieces[index + 1] = newline + after
    return pieces


def _starts_each_passage(start: str, values: Sequence[str]) -> bool:
    """Return whether the fixed text before a slot also starts its later lines, as `- ` may."""
    later_lines = [line for value in values for line in value.split("\n")[1:] if line.strip()]
    return {line_start(line) for line in later_lines} == {line_start(start)}
