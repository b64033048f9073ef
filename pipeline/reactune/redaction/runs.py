"""Redacts a whole run: its turns, its prompt and its recorded requests."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from reactune.config.data import RedactSettings, SensitiveKind
from reactune.core.delta import make_delta
from reactune.core.trajectory import Trajectory, UserTurn
from reactune.redaction.finding import (
    DIGITS,
    Found,
    find_emails,
    find_keys,
    find_named,
    find_numbers,
    may_hold_keys,
    without_escapes,
)
from reactune.redaction.stand_ins import StandIns
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import known_keys

IN_PROMPT = "in_prompt"
"""Counts the runs whose instructions or tools held something."""


@dataclass(frozen=True)
class Redactor:
    kinds: frozenset[SensitiveKind]
    keep: frozenset[str] = frozenset()
    keys: tuple[str, ...] = ()
    """Keys that this process has read, whatever their shape."""

    @classmethod
    def of(cls, settings: RedactSettings, only: Collection[str] | None = None) -> "Redactor":
        kinds = (kind for kind in settings.kinds if only is None or kind in only)
        return cls(frozenset(kinds), frozenset(map(str.lower, settings.keep)), known_keys())

    def keeping(self, own: Any) -> "Redactor":
        """Leave the addresses and numbers in `own`, the user's own prompt, but never a key."""
        values = {found.value.lower() for found in self._find(own) if found.kind != "key"}
        return replace(self, keep=self.keep | values)

    def finish(self, run: Trajectory) -> None:
        """Redact the kinds that no earlier stage has."""
        self._left_of(run).redact(run)

    def line(self, run: Trajectory, counts: Counter[str], *, final: bool) -> str:
        """The run as it is stored once redacted. Most hold nothing, which their line shows."""
        left = self._left_of(run)
        if not left.kinds:
            return run.to_line()
        if final:
            run.redacted = sorted({*run.redacted, *left.kinds})
        line = run.to_line()
        suspect = may_hold_keys(line) or any(key in line for key in self.keys)
        suspect = suspect or '"request_delta"' in line  # A delta may cut a value in two.
        has_number = left.kinds != {"key"} and DIGITS.search(line.replace(run.id, "", 1))
        if (suspect or has_number) and (found := left.redact(run)):
            counts.update(found)
            return run.to_line()
        return line

    def redact(self, run: Trajectory) -> Counter[str]:
        """Change `run` in place, and return how many values of each kind it held."""
        if not self.kinds:
            return Counter()
        stand_ins, requests = StandIns(run.id), [request for request, _ in run.exchanges()]
        head = _recorded_prompt(run, requests)
        described = [[tool.description, tool.parameters] for tool in run.tools]
        for found in self._find([run.instructions, described, head]):
            stand_ins.learn(found, in_prompt=True)
        in_prompt = Counter([IN_PROMPT] if stand_ins.counts else [])
        for found in self._find([run.group, run.task_id, run.origin.id]):
            stand_ins.learn(found, in_prompt=True)  # Other runs name them too.
        places = list(_places(run))
        for found in self._find([[getattr(*place) for place in places], requests]):
            stand_ins.learn(found)
        if not stand_ins.counts:
            return Counter()
        change = cache(stand_ins.apply)
        for owner, name in [*places, *_shared_places(run)]:
            setattr(owner, name, _changed(getattr(owner, name), change))
        before: Json = {}
        recorded = (step.exchange for step in run.steps if step.exchange)
        for exchange, request in zip(recorded, _changed(requests, change), strict=True):
            exchange.request_delta, before = make_delta(before, request), request
        return stand_ins.counts + in_prompt

    def text(self, text: str) -> str:
        stand_ins = StandIns("")
        for found in self._find(text):
            stand_ins.learn(found)
        return stand_ins.apply(text)

    def _left_of(self, run: Trajectory) -> "Redactor":
        return replace(self, kinds=self.kinds.difference(run.redacted)) if run.redacted else self

    def _find(self, value: Any) -> Iterator[Found]:
        texts: dict[str, None] = {}
        found: list[Found] = []
        _gather(value, texts, found)
        text = without_escapes("\0".join(texts))
        if "key" in self.kinds:
            found = [*find_keys(text), *found, *(Found("key", k) for k in self.keys if k in text)]
        if "email" in self.kinds and "@" in text:
            found += (Found("email", address) for _, address in find_emails(text))
        if self.kinds & {"phone", "card", "id"}:
            found += find_numbers(text)
        return (f for f in found if f.kind in self.kinds and f.value.lower() not in self.keep)


def _recorded_prompt(run: Trajectory, requests: list[Json]) -> list[Any]:
    if not (requests and run.framing):
        return []
    return [requests[0].get("messages", [])[: run.framing.messages], run.framing.tail]


def _places(run: Trajectory) -> Iterator[tuple[object, str]]:
    yield from ((run, name) for name in ("error", "output", "divergence"))
    for turn in run.turns:
        if isinstance(turn, UserTurn):
            yield from ((turn, name) for name in ("text", "context"))
            continue
        yield from ((turn, name) for name in ("thought", "answer", "reasoning"))
        yield from ((call, name) for call in turn.calls for name in ("arguments", "observation"))
        if turn.malformed:
            yield from ((turn.malformed, name) for name in ("text", "detail", "feedback"))
        if turn.exchange:
            yield from ((turn.exchange, name) for name in ("reply", "escalation"))


def _shared_places(run: Trajectory) -> Iterator[tuple[object, str]]:
    run.tools = [tool.model_copy() for tool in run.tools]  # Other runs may hold the same objects.
    yield from ((run, name) for name in ("instructions", "group", "task_id"))
    yield from ((tool, name) for tool in run.tools for name in ("description", "parameters"))
    yield run.origin, "id"
    if run.framing:
        yield run.framing, "tail"


def _gather(value: Any, texts: dict[str, None], found: list[Found]) -> None:
    if isinstance(value, str):
        texts[value] = None
    elif isinstance(value, list):
        for item in value:
            _gather(item, texts, found)
    elif isinstance(value, dict):
        for name, item in value.items():
            texts[name] = None
            if type(item) in (str, int):
                found += find_named(name, str(item))
            _gather(item, texts, found)
    elif type(value) is int:
        texts[str(value)] = None


def _changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_changed(item, change) for item in value]
    if isinstance(value, dict):
        return {change(name): _changed(item, change) for name, item in value.items()}
    return int(change(str(value))) if type(value) is int else value
