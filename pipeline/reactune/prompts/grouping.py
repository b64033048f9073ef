"""Groups prompts into call types, by the text that they share.

A phrase that only one prompt has is part of a slot, and says nothing about its type. So prompts are
compared by their *recurring* phrases. Where that leaves a doubt they are kept apart, because a type
that is too narrow only sends more requests to the teacher.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import median

from reactune.prompts.units import phrases, sentences

_Phrases = frozenset[int]

_SHARED_SHARE = 0.5
"""Two prompts are of one type if each has this share of the other's recurring phrases."""
_CONTAINED_SHARE = 0.9
_RARE_RATIO = 30
"""A phrase does not count as recurring if another of the same prompt is this much commoner."""
_SLOT_SIZE_RATIO = 4
_SHORT_PHRASE, _LONG_PHRASE = 3, 7
_LONG_TEXT_CHARS = 2000
"""Long texts on one subject share most short phrases by chance, so longer ones are compared."""


@dataclass
class _Variant:
    """The prompts that have the same recurring phrases."""

    recurring: _Phrases
    members: list[int] = field(default_factory=list)
    unique_phrases: int = 0
    """How many other phrases the prompts have together."""

    def is_like(self, other: "_Variant") -> bool:
        shared = len(self.recurring & other.recurring)
        if shared >= _SHARED_SHARE * max(len(self.recurring), len(other.recurring)):
            return True
        return self._has_slot_for(other, shared) or other._has_slot_for(self, shared)

    def _has_slot_for(self, other: "_Variant", shared: int) -> bool:
        """Return whether `other` looks like one of these prompts with a popular passage in it."""
        if not shared or shared < _CONTAINED_SHARE * len(self.recurring):
            return False
        slot_size = self.unique_phrases / len(self.members)
        fits = len(other.recurring) - shared <= _SLOT_SIZE_RATIO * slot_size
        return fits and len(self.members) >= len(other.members)


@dataclass
class _Group:
    variants: list[_Variant]
    all_phrases: set[int]

    def takes(self, variant: _Variant) -> bool:
        shared = len(variant.recurring & self.all_phrases)
        if shared < _SHARED_SHARE * len(variant.recurring):  # Then no variant shares enough.
            return variant.is_like(self.variants[0])
        return any(map(variant.is_like, self.variants))


def group_texts(texts: Sequence[str], min_count: int = 2) -> list[list[int]]:
    """Return the positions of the texts of each group, in rising order.

    A phrase recurs if at least `min_count` of the texts have it.
    """
    phrase_size = _LONG_PHRASE if median(map(len, texts)) > _LONG_TEXT_CHARS else _SHORT_PHRASE

    @cache
    def hash_phrases(sentence: str) -> _Phrases:
        return frozenset(map(hash, phrases(sentence, phrase_size)))

    @cache
    def phrases_of(text: str) -> _Phrases:
        return frozenset().union(*map(hash_phrases, sentences(text)))

    all_phrases = [phrases_of(text) for text in texts]
    done, pending = [], [list(range(len(texts)))]
    while pending:
        # A rare type's own phrases recur only among its like, so each group is divided again.
        groups = _divide(_find_variants(pending.pop(), all_phrases, min_count))
        if len(groups) == 1:
            done += groups
        else:
            pending += groups
    return sorted(done)


def _divide(variants: list[_Variant]) -> list[list[int]]:
    groups: list[_Group] = []
    for variant in variants:
        similar = [group for group in groups if group.takes(variant)]
        if not similar:
            groups.append(_Group([variant], set(variant.recurring)))
            continue
        first, *others = similar
        for group in (*others, _Group([variant], set(variant.recurring))):
            first.variants += group.variants
            first.all_phrases |= group.all_phrases
        groups = [group for group in groups if not any(group is other for other in others)]
    return [
        sorted(member for variant in group.variants for member in variant.members)
        for group in groups
    ]


def _find_variants(
    members: list[int], all_phrases: list[_Phrases], min_count: int
) -> list[_Variant]:
    """Return the variants among some of the prompts, the commonest first."""
    counts: Counter[int] = Counter()
    members_by_phrases: defaultdict[_Phrases, list[int]] = defaultdict(list)
    for member in members:
        counts.update(all_phrases[member])
        members_by_phrases[all_phrases[member]].append(member)

    @cache
    def phrases_seen(times: int) -> _Phrases:
        return frozenset(phrase for phrase, count in counts.items() if count >= times)

    variants: dict[_Phrases, _Variant] = {}
    for own_phrases, alike in members_by_phrases.items():
        top_count = max(map(counts.__getitem__, own_phrases), default=0)
        recurring = own_phrases & phrases_seen(max(min_count, top_count // _RARE_RATIO))
        variant = variants.setdefault(recurring, _Variant(recurring))
        variant.members += alike
        variant.unique_phrases += len(alike) * (len(own_phrases) - len(recurring))
    return sorted(variants.values(), key=lambda variant: -len(variant.members))
