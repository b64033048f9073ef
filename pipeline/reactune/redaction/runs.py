"""Redacts a whole run: its turns, its prompt and its recorded requests."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

from reactune.config.data import RedactSettings, SensitiveKind
from reactune.core.delta import make_delta, new_content
from reactune.core.json_values import dump
from reactune.core.trajectory import Framing, Trajectory, UserTurn, with_history
from reactune.redaction.emails import find_emails, may_hold_email
from reactune.redaction.keys import find_key_in_field, find_keys, may_hold_key
from reactune.redaction.numbers import DIGIT_SEQUENCE, find_numbers
from reactune.redaction.stand_ins import StandIns
from reactune.redaction.values import SensitiveValue, blank_escapes
from reactune_serve.base.json_values import Json, dumps, loads
from reactune_serve.base.secrets import known_keys

_STARTS_AS_NUMBER = re.compile(r"[+(]{0,2}\d[\d\s().-]{6}")
_FIELD_NAME = re.compile(r'"\w{1,64}": ?')

_Attribute = tuple[object, str]
"""An object in a run, and the name of one of its attributes."""


@dataclass(frozen=True)
class Redactor:
    """A redactor replaces the sensitive values of some kinds, in runs or in plain text.

    Within one run a value always gets the same stand-in, so the run still makes sense.
    """

    kinds: frozenset[SensitiveKind]
    keep: frozenset[str] = frozenset()
    """The values to leave as they are, in lower case."""
    keys: tuple[str, ...] = ()
    """The keys that this process has read. They are replaced whatever they look like."""

    @classmethod
    def from_settings(
        cls, settings: RedactSettings, only: Collection[str] | None = None
    ) -> "Redactor":
        """Return the redactor that the settings describe. `only` limits it to some of the kinds."""
        kinds = frozenset(kind for kind in settings.kinds if only is None or kind in only)
        keep = frozenset(value.lower() for value in settings.keep)
        return cls(kinds, keep, known_keys())

    def keeping_values_in(self, own_prompt: Any) -> "Redactor":
        """Return a copy that leaves the addresses and numbers in the user's own prompt.

        The prompt is a text or any JSON value. A key in it is still replaced.
        """
        values = {value.text.lower() for value in self._find(own_prompt) if value.kind != "key"}
        return replace(self, keep=self.keep | values)

    def redact_remaining(self, run: Trajectory) -> None:
        """Redact in place those kinds that no earlier stage has redacted in the run."""
        self._limit_to_remaining_kinds(run).redact(run)

    def redact_to_line(self, run: Trajectory, counts: Counter[str], *, final: bool) -> str:
        """Redact the run, add the replaced values to `counts`, and return the run as JSON.

        With `final`, the run records which kinds are done, so that later stages skip them.
        """
        redactor = self._limit_to_remaining_kinds(run)
        if not redactor.kinds:
            return run.to_line()
        if final:
            run.redacted = sorted({*run.redacted, *redactor.kinds})
        # Most runs hold nothing sensitive, and a look at their JSON is the quickest way to tell.
        # That does not hold for a recorded request, whose delta may cut a value in two.
        if not any(step.exchange for step in run.steps):
            line = run.to_line()
            if not redactor._may_find_in(line, run.id):
                return line
        counts.update(redactor.redact(run))
        return run.to_line()

    def redact(self, run: Trajectory) -> Counter[str]:
        """Change `run` in place, and return how many different values of each kind it held."""
        if not self.kinds:
            return Counter()
        own_attributes = list(_list_own_attributes(run))
        own_contents = [getattr(owner, name) for owner, name in own_attributes]
        stand_ins = StandIns(run.id, partial(_list_spoken_text, run))
        additions = _list_additions(run)
        tools = [[tool.description, tool.parameters] for tool in run.tools]
        prompt = [run.instructions, tools, _list_recorded_prompt(run, additions)]
        for value in _find_in_prompt(self, dumps(prompt)):
            stand_ins.add(value, shared=True)
        if additions and run.framing:  # What is the same in most runs is not searched in each.
            for value in _find_in_prompt(self, dumps(additions[0].get("tools"))):
                stand_ins.add(value, shared=True)
            additions[0] = _without_prompt(additions[0], run.framing)
        for value in self._find([run.group, run.task_id, run.origin.id]):
            stand_ins.add(value, shared=True)  # Other runs may have the same group or ids.
        for value in self._find([own_contents, additions]):
            stand_ins.add(value)
        if not stand_ins.counts:
            return Counter()

        replace_text = cache(stand_ins.apply)  # Each request repeats the texts of the one before.
        run.tools = [tool.model_copy() for tool in run.tools]  # Other runs may hold these objects.
        for owner, name in [*own_attributes, *_list_shared_attributes(run)]:
            setattr(owner, name, _replace_in(getattr(owner, name), replace_text))
        _replace_in_requests(run, replace_text)
        return stand_ins.counts

    def list_values(self, run: Trajectory) -> list[SensitiveValue]:
        """Return the sensitive values in a run's instructions and turns, perhaps with repeats."""
        contents = [getattr(owner, name) for owner, name in _list_own_attributes(run)]
        return self._find([run.instructions, contents])

    def redact_text(self, text: str) -> str:
        """Return the text with its sensitive values replaced."""
        stand_ins = StandIns(seed="")
        for value in self._find(text):
            stand_ins.add(value)
        return stand_ins.apply(text)

    def find_shared_stand_ins(self, content: Any) -> dict[str, str]:
        """Return each sensitive value in a prompt, with the stand-in that it gets in every run.

        Harmless values are among them, since a stored prompt may have been redacted more widely.
        """
        stand_ins = StandIns(seed="")
        values = self._find(content, with_harmless=True)
        for value in values:
            stand_ins.add(value, shared=True)
        return {value.text: stand_ins.apply(value.text) for value in values}

    def _limit_to_remaining_kinds(self, run: Trajectory) -> "Redactor":
        if not run.redacted:
            return self
        return replace(self, kinds=self.kinds.difference(run.redacted))

    def _may_find_in(self, line: str, run_id: str) -> bool:
        """Return False if a quick look at a run's JSON shows that there is nothing to replace."""
        if may_hold_email(line) or may_hold_key(line) or any(key in line for key in self.keys):
            return True
        if self.kinds == {"key"}:
            return False
        # The run's id is a hash, which often has many digits in a row.
        return bool(DIGIT_SEQUENCE.search(blank_escapes(line.replace(run_id, "", 1))))

    def _find(self, content: Any, with_harmless: bool = False) -> list[SensitiveValue]:
        """Return the values to replace in a text or any JSON value, perhaps with repeats."""
        texts: dict[str, None] = {}  # An ordered set.
        found_by_name: list[SensitiveValue] = []
        _collect_texts(content, texts, found_by_name, set())
        text = blank_escapes("\0".join(texts))  # No pattern matches across a null character.
        values = found_by_name
        if "key" in self.kinds:
            own_keys = [SensitiveValue("key", key) for key in self.keys if key in text]
            values = [*find_keys(text), *found_by_name, *own_keys]
        if "email" in self.kinds and may_hold_email(text):
            values += [address for _, address in find_emails(text)]
        if self.kinds & {"phone", "card", "id"}:
            values += find_numbers(text)
        return [
            value
            for value in values
            if value.kind in self.kinds
            and value.text.lower() not in self.keep
            and (with_harmless or not value.is_harmless)
        ]


@lru_cache(maxsize=32)
def _find_in_prompt(redactor: Redactor, prompt: bytes) -> list[SensitiveValue]:
    return redactor._find(loads(prompt))


def _without_prompt(request: Json, framing: Framing) -> Json:
    return request | {"tools": None, "messages": request.get("messages", [])[framing.messages :]}


def _list_spoken_text(run: Trajectory) -> str:
    """Return the run's questions, arguments, results and answers. Addresses link to these."""
    texts = run.user_texts
    for step in run.steps:
        texts += [step.thought, step.answer or ""]
        for call in step.calls:
            texts += [dump(list(call.arguments.values())), call.observation or ""]
    return _FIELD_NAME.sub("", blank_escapes("\n".join(texts)))


def _list_recorded_prompt(run: Trajectory, requests: list[Json]) -> list[Any]:
    """Return the fixed parts of a recorded run's requests, other than their tools."""
    if not (requests and run.framing):
        return []
    messages = requests[0].get("messages", [])
    closing_messages = messages[len(messages) - run.framing.closing :]
    reminders = [message for message in messages if message.get("role") == "system"]
    formats = [requests[0].get(key) for key in ("response_format", "text", "output_config")]
    return [
        messages[: run.framing.messages],
        run.framing.tail,
        closing_messages,
        reminders,
        formats,
    ]


def _list_own_attributes(run: Trajectory) -> Iterator[_Attribute]:
    """Yield the attributes that hold this run's own conversation, except its requests."""
    yield from _pair_with(run, "error", "output", "divergence")
    for turn in with_history(run.turns):
        if isinstance(turn, UserTurn):
            yield from _pair_with(turn, "text", "context")
            continue
        yield from _pair_with(turn, "thought", "answer", "reasoning")
        for call in turn.calls:
            yield from _pair_with(call, "arguments", "observation")
        if turn.malformed:
            yield from _pair_with(turn.malformed, "text", "detail", "feedback")
        if turn.exchange:
            yield from _pair_with(turn.exchange, "reply", "escalation")


def _list_shared_attributes(run: Trajectory) -> Iterator[_Attribute]:
    """Yield the attributes whose values other runs may have too: the prompt, tools and ids."""
    yield from _pair_with(run, "instructions", "group", "task_id")
    for tool in run.tools:
        yield from _pair_with(tool, "description", "parameters")
    yield run.origin, "id"
    if run.framing:
        yield run.framing, "tail"


def _pair_with(owner: object, *names: str) -> list[_Attribute]:
    return [(owner, name) for name in names]


def _list_additions(run: Trajectory) -> list[Json]:
    """Return a recorded run's first request, and what each later one adds to the one before it."""
    deltas = (step.exchange.request_delta for step in run.steps if step.exchange)
    pairs = zip(run.exchanges(), deltas, strict=True)
    return [new_content(request, delta) for (request, _), delta in pairs]


def _replace_in_requests(run: Trajectory, replace_text: Callable[[str], str]) -> None:
    """Redact the run's recorded requests. Each is stored as a change to the one before it."""
    exchanges = [step.exchange for step in run.steps if step.exchange]
    previous: Json = {}
    # Each old delta has been read by the time that it is replaced.
    for exchange, (request, _) in zip(exchanges, run.exchanges(), strict=True):
        request = _replace_in(request, replace_text)
        exchange.request_delta = make_delta(previous, request)
        previous = request


def _collect_texts(
    content: Any, texts: dict[str, None], found_by_name: list[SensitiveValue], seen_lists: set[int]
) -> None:
    """Add every string, field name and whole number in a JSON value to `texts`.

    A value that the name of its field gives away is added to `found_by_name`. The requests of a run
    share their list of tools, so a list whose id is in `seen_lists` is not read again.
    """
    if isinstance(content, str):
        texts[content] = None
    elif isinstance(content, list) and id(content) not in seen_lists:
        seen_lists.add(id(content))
        for item in content:
            _collect_texts(item, texts, found_by_name, seen_lists)
    elif isinstance(content, dict):
        for name, item in content.items():
            texts[name] = None
            if type(item) in (str, int):
                found_by_name.extend(find_key_in_field(name, str(item)))
                if _is_long_number(item):
                    texts[f"{dump(name)}: {dump(item)}"] = None  # The name says what it is.
            elif isinstance(item, list) and item and _is_long_number(item[0]):
                texts[f"{dump(name)}: {dump(item)}"] = None
            _collect_texts(item, texts, found_by_name, seen_lists)
    elif type(content) is int:  # isinstance would accept a bool.
        texts[str(content)] = None


def _is_long_number(value: Any) -> bool:
    return type(value) in (str, int) and bool(_STARTS_AS_NUMBER.match(str(value)))


def _replace_in(content: Any, replace_text: Callable[[str], str]) -> Any:
    """Return a copy of a JSON value with every string, field name and whole number replaced."""
    if isinstance(content, str):
        return replace_text(content)
    if isinstance(content, list):
        return [_replace_in(item, replace_text) for item in content]
    if isinstance(content, dict):
        return {
            replace_text(name): _replace_in(item, replace_text) for name, item in content.items()
        }
    if type(content) is int:
        return int(replace_text(str(content)))
    return content
