"""Learns from a teacher's steps which values are always copied, and from where."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from reactune.agent.grounding.sources import Sources, count_units
from reactune.core.json_values import as_text
from reactune.core.trajectory import Step
from reactune_serve.model.manifest import ValueRule, ValueSource

MIN_EXAMPLES = 20
"""A value that was seen less often stays free."""

_MAX_MISSED_SHARE = 0.02
"""A value is grounded even if so many of its examples are in no source. Teachers slip too."""
_MIN_SOURCE_SHARE = 0.005
"""A source that alone explains fewer of the examples is taken for a coincidence."""
_MAX_CHOICES = 12
_MIN_CHOICE_COUNT = 3
_MAX_CHOICE_CHARS = 200
_OPEN_ENDED = re.compile(r"[\d@]")
"""A date, a number or an address is never one of a closed set, however few a recording shows."""
_MAX_DEPTH = 8
_SPAN_GROWTH = 2
"""A span may be this many times as long as the longest that was seen."""

_Example = tuple[Any, Sources]


def learn_rules(steps: Iterable[tuple[Step, Sources]]) -> list[ValueRule]:
    """Return a rule for each argument, and for the answer, if the steps never compute it."""
    examples: defaultdict[str | None, list[_Example]] = defaultdict(list)
    for step, sources in steps:
        if step.answer is not None:
            examples[None].append((step.answer, sources))
        for call in step.calls:
            examples[call.tool].append((call.arguments, sources))
    return [
        rule for tool, seen in examples.items() for rule in _learn_place(ValueRule(tool=tool), seen)
    ]


def is_copyable(value: Any) -> bool:
    """Return whether a JSON value is a number, or a text that is not empty."""
    return type(value) in (int, float) or (isinstance(value, str) and bool(value.strip()))


def _learn_place(place: ValueRule, examples: list[_Example]) -> Iterator[ValueRule]:
    """Yield the rules for the values at one place of a call, and for everything inside them."""
    if len(place.path) > _MAX_DEPTH:
        return
    texts = [(as_text(value), sources) for value, sources in examples if is_copyable(value)]
    if rule := _learn_rule(place, texts):
        yield rule
    key_rule = _learn_keys(place, examples)
    if key_rule:
        yield key_rule
    inner: defaultdict[str | None, list[_Example]] = defaultdict(list)
    for value, sources in examples:
        if isinstance(value, list):
            inner[None] += [(item, sources) for item in value]
        elif isinstance(value, dict):
            for key, item in value.items():
                inner[None if key_rule else key].append((item, sources))
    for part, seen in inner.items():
        yield from _learn_place(place.model_copy(update={"path": [*place.path, part]}), seen)


def _learn_keys(place: ValueRule, examples: list[_Example]) -> ValueRule | None:
    """Return the rule for the keys of an object, if they are data such as the names of columns."""
    keys = [(key, source) for value, source in examples if isinstance(value, dict) for key in value]
    if not place.path or len({key for key, _ in keys}) <= _MAX_CHOICES:
        return None
    rule = _learn_rule(place.model_copy(update={"keys": True}), keys)
    return rule if rule and rule.sources else None


def _learn_rule(place: ValueRule, examples: list[tuple[str, Sources]]) -> ValueRule | None:
    if len(examples) < MIN_EXAMPLES:
        return None
    all_sources = get_args(ValueSource)
    found = [{name for name in all_sources if seen.has(name, text)} for text, seen in examples]
    sources = _fewest_sources(found)
    missed = Counter(
        text for (text, _), names in zip(examples, found, strict=True) if names.isdisjoint(sources)
    )
    choices = _closed_set(missed)
    unexplained = sum(count for text, count in missed.items() if text not in choices)
    if unexplained > _MAX_MISSED_SHARE * len(examples):
        return None
    # If users sometimes name a value of a closed set, their other words do not join the set.
    counts = Counter(text for text, _ in examples)
    if choices and counts.keys() <= set(all_choices := _closed_set(counts)):
        sources, choices = [], all_choices
    longest = max(count_units(text) for text in counts)
    update = {"sources": sources, "choices": choices, "max_units": _SPAN_GROWTH * longest}
    return place.model_copy(update=update)


def _fewest_sources(found: list[set[ValueSource]]) -> list[ValueSource]:
    """Drop each source that the others make needless. The one that allows most goes first."""
    kept: list[ValueSource] = list(get_args(ValueSource))
    for source in reversed(get_args(ValueSource)):
        only_here = sum(names.intersection(kept) == {source} for names in found)
        if only_here <= _MIN_SOURCE_SHARE * len(found):
            kept.remove(source)
    return kept


def _closed_set(counts: Counter[str]) -> list[str]:
    """Return the values that recur, or none if there are too many for a closed set."""
    choices = [
        text
        for text, count in counts.items()
        if count >= _MIN_CHOICE_COUNT
        and len(text) <= _MAX_CHOICE_CHARS
        and not _OPEN_ENDED.search(text)
    ]
    return sorted(choices) if len(choices) <= _MAX_CHOICES else []
