"""Redacts a whole run: its turns, its prompt and its recorded requests."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from reactune.config.data import RedactSettings, SensitiveKind
from reactune.core.delta import make_delta
from reactune.core.trajectory import Trajectory, UserTurn, with_history
from reactune.redaction.finding import (
    DIGIT_SEQUENCE,
    SensitiveValue,
    blank_escapes,
    find_by_field_name,
    find_emails,
    find_keys,
    find_numbers,
    may_hold_key_or_email,
)
from reactune.redaction.stand_ins import StandIns
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import known_keys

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
        line = run.to_line()
        if not redactor._may_find_in(line, run.id):
            return line
        replaced = redactor.redact(run)
        if not replaced:
            return line
        counts.update(replaced)
        return run.to_line()

    def redact(self, run: Trajectory) -> Counter[str]:
        """Change `run` in place, and return how many different values of each kind it held."""
        if not self.kinds:
            return Counter()
        stand_ins = StandIns(run.id)
        requests = [request for request, _ in run.exchanges()]
        tools = [[tool.description, tool.parameters] for tool in run.tools]
        for value in self._find([run.instructions, tools, _list_recorded_prompt(run, requests)]):
            stand_ins.add(value, shared=True)
        for value in self._find([run.group, run.task_id, run.origin.id]):
            stand_ins.add(value, shared=True)  # Other runs may have the same group or ids.
        own_attributes = list(_list_own_attributes(run))
        own_contents = [getattr(owner, name) for owner, name in own_attributes]
        for value in self._find([own_contents, requests]):
            stand_ins.add(value)
        if not stand_ins.counts:
            return Counter()

        replace_text = cache(stand_ins.apply)  # Each request repeats the texts of the one before.
        run.tools = [tool.model_copy() for tool in run.tools]  # Other runs may hold these objects.
        for owner, name in [*own_attributes, *_list_shared_attributes(run)]:
            setattr(owner, name, _replace_in(getattr(owner, name), replace_text))
        _store_requests(run, _replace_in(requests, replace_text))
        return stand_ins.counts

    def redact_text(self, text: str) -> str:
        """Return the text with its sensitive values replaced."""
        stand_ins = StandIns(seed="")
        for value in self._find(text):
            stand_ins.add(value)
        return stand_ins.apply(text)

    def find_shared_stand_ins(self, content: Any) -> dict[str, str]:
        """Return each sensitive value in a prompt, with the stand-in that it gets in every run."""
        stand_ins = StandIns(seed="")
        values = self._find(content)
        for value in values:
            stand_ins.add(value, shared=True)
        return {value.text: stand_ins.apply(value.text) for value in values}

    def _limit_to_remaining_kinds(self, run: Trajectory) -> "Redactor":
        if not run.redacted:
            return self
        return replace(self, kinds=self.kinds.difference(run.redacted))

    def _may_find_in(self, line: str, run_id: str) -> bool:
        """Return False if a quick look at a run's JSON shows that there is nothing to replace."""
        if may_hold_key_or_email(line) or any(key in line for key in self.keys):
            return True
        if '"request_delta"' in line:  # A delta may cut a value in two.
            return True
        if self.kinds == {"key"}:
            return False
        # The run's id is a hash, which often has many digits in a row.
        return bool(DIGIT_SEQUENCE.search(line.replace(run_id, "", 1)))

    def _find(self, content: Any) -> list[SensitiveValue]:
        """Return the values to replace in a text or any JSON value, perhaps with repeats."""
        texts: dict[str, None] = {}  # An ordered set.
        found_by_name: list[SensitiveValue] = []
        _collect_texts(content, texts, found_by_name, set())
        text = blank_escapes("\0".join(texts))  # No pattern matches across a null character.
        values = found_by_name
        if "key" in self.kinds:
            own_keys = [SensitiveValue("key", key) for key in self.keys if key in text]
            values = [*find_keys(text), *found_by_name, *own_keys]
        if "email" in self.kinds and "@" in text:
            values += [SensitiveValue("email", address) for _, address in find_emails(text)]
        if self.kinds & {"phone", "card", "id"}:
            values += find_numbers(text)
        return [
            value
            for value in values
            if value.kind in self.kinds and value.text.lower() not in self.keep
        ]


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


def _store_requests(run: Trajectory, requests: list[Json]) -> None:
    """Replace the run's recorded requests. Each is stored as a change to the one before it."""
    exchanges = [step.exchange for step in run.steps if step.exchange]
    previous: Json = {}
    for exchange, request in zip(exchanges, requests, strict=True):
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
                found_by_name.extend(find_by_field_name(name, str(item)))
            _collect_texts(item, texts, found_by_name, seen_lists)
    elif type(content) is int:  # isinstance would accept a bool.
        texts[str(content)] = None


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
