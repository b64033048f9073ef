"""Finds the bulky fields of tool results that an agent never uses, and leaves them out.

Only bulk can go. A short value stays, because it can decide a step without being quoted.

A field is named by the keys that lead to it. A list adds no key, and `*` stands for any key that
is itself data, such as an id or a date.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from reactune.core.json_values import dump
from reactune.core.trajectory import Call, Step, Trajectory
from reactune.prompts.json_members import Member, split_members, with_members
from reactune.prompts.quotable import (
    count_and_sums,
    is_number,
    is_tiny,
    values_in_json,
    values_in_text,
)
from reactune_serve.base.json_values import Json, too_deep

_BULK_CHARACTERS = 200
_MIN_RESULTS = 20
"""A field must be seen unused in this many results."""
_CHANCE_SHARE = 0.02
"""After this share of a field's results, a reply may repeat a tiny value of it by chance."""
_MIN_COMPUTED_NUMBERS = 5
"""This many different numbers with no source show that the agent computes them from something."""
_MAX_DEPTH = 8
_MAX_TRACKED = 10_000
"""The most fields, and the most groups of fields, that are held in memory."""
_DATA_KEY = re.compile(r"[\d@/]")
_ERROR_STATUSES = ("error", "failed", "failure")

_Field = tuple[str, ...]
"""A tool's name, followed by the keys that lead to a part of its result."""
_Sources = frozenset[_Field]


def find_unused_fields(runs: Iterable[Trajectory]) -> dict[str, list[list[str]]]:
    """Return, for each tool, the key paths of the bulky fields that no step of the runs used."""
    evidence = _Evidence()
    for run in runs:
        _RunReader(run, evidence).read()
    unused: dict[str, list[list[str]]] = {}
    for tool, *keys in evidence.unused():
        unused.setdefault(tool, []).append(keys)
    return unused


def without_unused_fields(
    messages: Sequence[Json], unused: Mapping[str, Sequence[Sequence[str]]]
) -> list[Json]:
    """Return plain chat messages with the `unused` fields left out of the tools' results.

    All the rest of a result keeps its spelling. An error, and text that is not JSON, stay whole.
    """
    tool_of: dict[str, str] = {}  # Only for the latest reply with calls, since ids are reused.
    trimmed = []
    for message in messages:
        if calls := message.get("tool_calls"):
            tool_of = _tools_by_call_id(calls)
        elif message["role"] == "tool":
            paths = unused.get(tool_of.get(message.get("tool_call_id", ""), ""))
            if paths:
                message = message | {"content": trim_result(message["content"], paths)}
        trimmed.append(message)
    return trimmed


def trim_result(result: str, paths: Sequence[Sequence[str]]) -> str:
    """Return one tool result without the bulky fields at `paths`."""
    if not _can_trim(result):
        return result
    text = result.strip()
    return result.replace(text, _trim(text, [tuple(path) for path in paths], 0), 1)


def _tools_by_call_id(calls: list[Json]) -> dict[str, str]:
    """Return the tool of each call. An id that calls of different tools share names no tool."""
    tool_of: dict[str, str] = {}
    for call in calls:
        name = call["function"]["name"]
        if tool_of.setdefault(call["id"], name) != name:
            tool_of[call["id"]] = ""
    return tool_of


def _can_trim(result: str) -> bool:
    """Return whether a result is a JSON object or list that is long and reports no error."""
    if len(result) < _BULK_CHARACTERS:
        return False
    try:
        value = json.loads(result)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict | list) and not too_deep(value) and not _is_error(value)


def _is_error(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return (
        any(value.get(key) for key in ("error", "errors", "isError", "is_error"))
        or any(value.get(key) is False for key in ("ok", "success"))
        or value.get("status") in _ERROR_STATUSES
    )


def _key_in_path(key: str) -> str:
    return "*" if _DATA_KEY.search(key) else key


def _is_bulk(member: Member) -> bool:
    return len(member.text) >= _BULK_CHARACTERS


def _trim(text: str, paths: list[tuple[str, ...]], depth: int) -> str:
    if not paths or depth == _MAX_DEPTH:
        return text
    kept = []
    for member in split_members(text):
        if _is_bulk(member):
            inside = _paths_inside(member, paths)
            if () in inside:
                continue
            member = member._replace(text=_trim(member.text, inside, depth + 1))
        kept.append(member)
    if not any(member.value and member.value is not True for member in kept):
        return text  # What is left would look like a result that found nothing.
    return with_members(text, kept)


def _paths_inside(member: Member, paths: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    if member.key is None:
        return paths
    key = _key_in_path(member.key)
    return [path[1:] for path in paths if path[:1] == (key,)]


class _Evidence:
    """Counts how often each bulky field was seen, and notes which ones the steps drew on."""

    def __init__(self) -> None:
        self.results: Counter[_Field] = Counter()
        """For each field, the number of results that held it and that a step followed."""
        self.tiny_matches: Counter[_Field] = Counter()
        self._quoted: set[_Sources] = set()
        self._computed: defaultdict[_Field, set[str]] = defaultdict(set)

    def track(self, field: _Field) -> bool:
        """Start to count a field if there is room, and return whether it is counted."""
        if len(self.results) < _MAX_TRACKED:
            self.results.setdefault(field, 0)
        return field in self.results

    def note_quoted(self, sources: _Sources) -> None:
        """Note that a step used a value that was found only in these fields."""
        if len(self._quoted) < _MAX_TRACKED:
            self._quoted.add(sources)
        else:
            self._quoted.update(frozenset([field]) for field in sources)

    def note_computed(self, number: str, fields: Iterable[_Field]) -> None:
        """Note that a step wrote a number with no source, after it had seen these fields."""
        for field in fields:
            if len(self._computed[field]) < _MIN_COMPUTED_NUMBERS:
                self._computed[field].add(number)

    def unused(self) -> list[_Field]:
        """Return the outermost fields that can go, in order."""
        used = {field for field in self.results if self._used_without_quotes(field)}
        for sources in sorted(self._quoted, key=lambda group: (len(group), sorted(group))):
            if used.isdisjoint(sources):
                used |= sources
        needed = used.union(*(_enclosing(field) for field in used))
        unused = {field for field, count in self.results.items() if count >= _MIN_RESULTS} - needed
        return sorted(field for field in unused if unused.isdisjoint(_enclosing(field)))

    def _used_without_quotes(self, field: _Field) -> bool:
        return (
            self.tiny_matches[field] > _CHANCE_SHARE * self.results[field]
            or len(self._computed[field]) >= _MIN_COMPUTED_NUMBERS
        )


def _enclosing(field: _Field) -> Iterator[_Field]:
    return (field[:length] for length in range(1, len(field)))


@lru_cache(maxsize=64)
def _values_in_prompt(text: str) -> frozenset[str]:
    return frozenset(values_in_text(text))


class _RunReader:
    """Follows one run, and reports to the evidence where each step's values came from."""

    def __init__(self, run: Trajectory, evidence: _Evidence) -> None:
        self._run = run
        self._evidence = evidence
        tools = dump([[tool.name, tool.description, tool.parameters] for tool in run.tools])
        self._prompt = _values_in_prompt(run.instructions) | _values_in_prompt(tools)
        # Most prompts hold small numbers, and they would hide every count.
        self._known = {value for value in self._prompt if not is_tiny(value)}
        """The values so far that the student will see whatever is left out."""
        self._sources: defaultdict[str, set[_Field]] = defaultdict(set)
        """The bulky fields so far in which each value was found."""
        self._fields: set[_Field] = set()

    def read(self) -> None:
        """Read the turns in order."""
        waiting: list[Call] = []  # A result is evidence only if a step follows it.
        for turn in self._run.turns:
            if turn.kind == "user":
                self._known |= values_in_text(f"{turn.context}\n{turn.text}")
                continue
            for call in waiting:
                self._read_result(call)
            self._read_step(turn)
            waiting = turn.calls

    def _read_step(self, step: Step) -> None:
        written = values_written(step)
        tiny_sources: set[_Field] = set()
        for value in written - self._known:
            sources = self._sources.get(value)
            if sources and is_tiny(value):
                tiny_sources |= sources
            elif sources:
                self._evidence.note_quoted(frozenset(sources))
            elif is_number(value) and value not in self._prompt:
                self._evidence.note_computed(value, self._fields)
        self._evidence.tiny_matches.update(tiny_sources)
        self._known |= written

    def _read_result(self, call: Call) -> None:
        result = call.observation or ""
        if not _can_trim(result):
            self._known |= values_in_text(result)
            return
        found: defaultdict[_Field, set[str]] = defaultdict(set)
        self._read_members(result.strip(), (call.tool,), found, 0)
        self._known |= found.pop((call.tool,), set())
        for field, values in found.items():
            for value in values:
                self._sources[value].add(field)
        self._fields.update(found)
        if not call.failed:
            self._evidence.results.update(found.keys())

    def _read_members(
        self, text: str, owner: _Field, found: defaultdict[_Field, set[str]], depth: int
    ) -> None:
        """Give each value in `text` to the innermost bulky field that holds it."""
        plain: list[Any] = []
        for member in split_members(text):
            field = owner
            if member.key is not None:
                field = (*owner, _key_in_path(member.key))
            if not _is_bulk(member) or depth == _MAX_DEPTH or not self._is_tracked(field):
                plain += [member.key, member.value]
            elif isinstance(member.value, dict | list):
                found[field] |= values_in_json(member.key) | count_and_sums(member.value)
                self._read_members(member.text, field, found, depth + 1)
            else:
                found[field] |= values_in_json([member.key, member.value])
        found[owner] |= values_in_json(plain)

    def _is_tracked(self, field: _Field) -> bool:
        is_whole_result = len(field) == 1
        return is_whole_result or self._evidence.track(field)


def values_written(step: Step) -> set[str]:
    """Return the values in all that the model wrote in a step."""
    written = [step.thought, step.reasoning, step.answer, *(call.arguments for call in step.calls)]
    if step.malformed:
        written.append(step.malformed.text)
    return values_in_json(written, keys=False)
