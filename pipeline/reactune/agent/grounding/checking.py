"""Finds the values that a student invented, and builds a grammar that leaves it only real ones.

A reply is first written with no grammar, so a good one costs nothing, and a bad one shows what the
student really wanted to write. The grammar is for a second try.
"""

import heapq
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

from reactune.agent.grounding.learning import is_copyable
from reactune.agent.grounding.sources import Sources
from reactune.core.json_values import as_text, dump
from reactune.core.trajectory import Call, Malformed, Step, UserTurn
from reactune.dialects import formats
from reactune.prompts.matching import Match
from reactune_serve.base.json_values import Json
from reactune_serve.model.control_tokens import escape, unescape
from reactune_serve.model.manifest import ValueRule

_MAX_OFFERED = 200
"""The most values that a grammar offers for one place. Those most like the student's are taken."""
_MAX_COMPARED = 20_000
_MAX_UNITS = 64
_MAX_PLACES = 32
_MAX_QUOTED = 80
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")

Write = Callable[[Step], Json | None]
"""Returns the format that allows exactly the student's text for a step, or None if it has none."""
_Visit = Callable[[ValueRule, Any], Any]


@dataclass(frozen=True)
class Grounding:
    """Holds a student's rules, and what the conversation offers for its next step."""

    rules: Sequence[ValueRule]
    sources: Sources

    def invented_values(self, step: Step) -> list[str]:
        """Return the values of a step that are in none of the sources that their rule names."""
        invented = []

        def check(rule: ValueRule, value: Any) -> Any:
            if not self._allows(rule, value):
                invented.append(as_text(value))
            return value

        self._map_values(step, check)
        return invented

    def grammar_fields(self, step: Step, write: Write) -> Json:
        """Return the request fields that force this same step, but with grounded values only.

        The values before the first invented one stay. Every later one is open again, because it
        may depend on that one. Returns `{}` if the conversation offers no value for one of them.
        """
        offers: dict[str, tuple[list[str], bool]] = {}
        prefix = f"value{secrets.token_hex(8)}"

        def replace_with_mark(rule: ValueRule, value: Any) -> Any:
            if not offers and self._allows(rule, value):
                return value
            mark = f"{prefix}x{len(offers)}x"
            offered = self._offer(rule, value) if len(offers) < _MAX_PLACES else []
            offers[mark] = (offered, isinstance(value, str))
            return mark

        marked = write(self._map_values(step, replace_with_mark))
        if marked is None or not all(offered for offered, _ in offers.values()):
            return {}
        return formats.grammar_fields(_open_marks(marked, prefix, offers))

    def refuse_invented(self, step: Step, text: str) -> Step:
        """Return the step, or a malformed one with its `text` if it has an invented value."""
        invented = self.invented_values(step)
        if not invented:
            return step
        detail = f"The value {dump(invented[0][:_MAX_QUOTED])} is not in the conversation."
        malformed = Malformed(cause="invalid_arguments", detail=detail, text=text)
        return step.model_copy(
            update={"thought": "", "calls": [], "answer": None, "malformed": malformed}
        )

    def _allows(self, rule: ValueRule, value: Any) -> bool:
        text = unescape(as_text(value))
        return text in rule.choices or any(self.sources.has(name, text) for name in rule.sources)

    def _offer(self, rule: ValueRule, value: Any) -> list[str]:
        """Return the texts that may stand in the place of `value`."""
        offered = dict.fromkeys(rule.choices)
        for name in rule.sources:
            values = self.sources.values(name, min(rule.max_units, _MAX_UNITS))
            offered |= dict.fromkeys(filter(None, islice(values, _MAX_COMPARED)))
        texts = list(offered)
        if not isinstance(value, str):
            texts = list(filter(_NUMBER.fullmatch, texts))
        wanted = _letter_pairs(as_text(value))

        def likeness(text: str) -> float:
            pairs = _letter_pairs(text)
            return len(pairs & wanted) / len(pairs | wanted)

        return [escape(text) for text in heapq.nlargest(_MAX_OFFERED, texts, key=likeness)]

    def _map_values(self, step: Step, visit: _Visit) -> Step:
        """Return the step with each value that has a rule replaced by what `visit` returns."""
        calls = [
            Call(tool=call.tool, arguments=self._map(call.tool, [], call.arguments, visit))
            for call in step.calls
        ]
        answer = self._map(None, [], step.answer, visit)
        return Step(thought=step.thought, calls=calls, answer=answer)

    def _map(self, tool: str | None, path: list[str | None], value: Any, visit: _Visit) -> Any:
        if isinstance(value, list):
            return [self._map(tool, [*path, None], item, visit) for item in value]
        rule = self._find_rule(tool, path, keys=isinstance(value, dict))
        if isinstance(value, dict) and rule:
            return {
                visit(rule, key): self._map(tool, [*path, None], item, visit)
                for key, item in value.items()
            }
        if isinstance(value, dict):
            return {key: self._map(tool, [*path, key], item, visit) for key, item in value.items()}
        if rule and is_copyable(value):
            return visit(rule, value)
        return value

    def _find_rule(self, tool: str | None, path: list[str | None], keys: bool) -> ValueRule | None:
        matching = (r for r in self.rules if (r.tool, r.path, r.keys) == (tool, path, keys))
        return next(matching, None)


def grounding_for(
    rules_by_call_type: Mapping[str, Sequence[ValueRule]],
    match: Match | None,
    turns: Sequence[UserTurn | Step],
) -> Grounding | None:
    """Return the grounding of the step after `turns`, or None if its call type has no rules."""
    if match and (rules := rules_by_call_type.get(match.prompt.name)):
        return Grounding(rules, Sources(turns, match.slot_texts()))
    return None


def _letter_pairs(text: str) -> set[tuple[str, str]]:
    return set(pairwise(f" {text.casefold()} "))


def _open_marks(marked: Json, prefix: str, offers: dict[str, tuple[list[str], bool]]) -> Json:
    """Return a format with each mark in its fixed texts replaced by a choice of values."""
    if marked["type"] == "sequence":
        return formats.sequence(*(_open_marks(part, prefix, offers) for part in marked["elements"]))
    if marked["type"] != "const_string":
        return marked
    return formats.sequence(*_split_at_marks(marked["value"], prefix, offers))


def _split_at_marks(
    text: str, prefix: str, offers: dict[str, tuple[list[str], bool]]
) -> Iterator[Json]:
    position = 0
    for match in re.finditer(rf'(?P<quote>"?)(?P<mark>{prefix}x\d+x)(?P=quote)', text):
        if match.start() > position:
            yield formats.exactly(text[position : match.start()])
        offered, is_text = offers[match["mark"]]
        if match["quote"] and is_text:
            offered = list(map(dump, offered))
        yield formats.one_of([formats.exactly(value) for value in offered])
        position = match.end()
    if position < len(text):
        yield formats.exactly(text[position:])
