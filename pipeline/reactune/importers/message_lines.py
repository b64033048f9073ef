"""Joins the records of a log that has one message a record, as coding agents and chat tables do."""

import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reactune.dialects.messages import MAX_MESSAGES
from reactune.importers.shapes import is_message, responses
from reactune.importers.shapes.keys import pick, plain_fields
from reactune.importers.shapes.roles import role_of, speaker_of, unwrap
from reactune.store.entries import Entry
from reactune_serve.base.json_values import Json

_SESSION_KEYS = (
    *("sessionid", "conversationid", "convid", "threadid", "chatid", "dialogid", "dialogueid"),
    *("trajectoryid", "trajid", "episodeid", "runid", "traceid", "taskid", "sampleid", "caseid"),
    *("session", "conversation", "episode", "会话id"),
)
_ATTEMPT_KEYS = ("trial", "attempt", "epoch", "rollout")
_OUTCOME_KEYS = ("outcome", "reward", "resolved", "correct", "is_correct")
"""A table may repeat the run's outcome in each row. `success` may be only one message's."""
_POSITION_KEYS = ("turn", "turnindex", "seq", "sequence", "position", "messageindex")
_TIME_KEYS = ("timestamp", "createdat", "time", "ts")
_SORTABLE_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:|\d{10}")
_MAX_OPEN_SESSIONS = 1000


def are_messages(records: list[Any]) -> bool:
    """Return whether a log's first records are single messages, of a user and of another."""
    messages = [unwrap(record) for record in records if isinstance(record, dict)]
    roles = {role_of(item) or speaker_of(plain_fields(item)) for item in messages}
    return len(roles - {None}) > 1 and bool(roles & {"user", "assistant"})


@dataclass
class _Session:
    id: Any
    line: int
    items: list[Json] = field(default_factory=list)
    facts: Json = field(default_factory=dict)
    """The fields of the records that are no messages. One of them may be the outcome."""

    def as_entry(self) -> Entry:
        items = ordered = _in_order(self.items)
        if any("role" in item for item in items):
            # A log with real messages may also have events that only repeat their text.
            items = [item for item in items if not _is_event(item)]
        last = ordered[-1] | self.facts
        outcomes = {key: value for key, value in last.items() if key in _OUTCOME_KEYS}
        record = {**outcomes, "id": self.id, "events": self.facts, "messages": items}
        return Entry(self.line, record)


def _in_order(items: list[Json]) -> list[Json]:
    """Sort messages by their numbers, or else reverse them if their times show the newest first.

    Times are not sorted by, since a program may stamp a call and its result in either order.
    """
    fields = list(map(plain_fields, items))
    numbers = [str(pick(each, _POSITION_KEYS)) for each in fields]
    if all(map(str.isdecimal, numbers)) and len(set(numbers)) == len(items):
        return [items[at] for at in sorted(range(len(items)), key=lambda at: float(numbers[at]))]
    times = [str(pick(each, _TIME_KEYS)) for each in fields]
    is_comparable = all(map(_SORTABLE_TIME.match, times))
    if is_comparable and times[0] != times[-1] and times == sorted(times, reverse=True):
        return items[::-1]
    return items


def _is_event(item: Json) -> bool:
    if "role" in item or responses.matches(item):
        return False
    return role_of(item) in ("system", "user", "assistant") and "source" not in item


def join_message_lines(entries: Iterable[tuple[Path, Entry]]) -> Iterator[tuple[Path, Entry]]:
    """Yield one chat record for each session of a file, and each broken record as it is."""
    sessions: OrderedDict[tuple[str, bool], _Session] = OrderedDict()
    session_id = None
    for path, entry in entries:
        decoded = entry.decoded()
        if not isinstance(decoded.value, dict):
            yield path, entry
            continue
        item = unwrap(decoded.value)
        fields = plain_fields(item)
        if (own_id := pick(fields, _SESSION_KEYS)) not in (None, ""):
            session_id = own_id
        # Each attempt at a task is a run, and so is a sub-agent's part.
        key = (f"{session_id} {pick(fields, _ATTEMPT_KEYS)}", bool(fields.get("issidechain")))
        session = sessions.get(key)
        # What names a speaker or a tool is kept, so that it is read or refused, and never lost.
        if not (is_message(item) or fields.keys() & {"role", "speaker", "toolname", "tool"}):
            if session:
                session.facts |= item
            continue
        if fields.get("ismeta"):
            continue
        if session and session_id is None and _starts_again(session, item):
            yield path, sessions.pop(key).as_entry()
        session = sessions.setdefault(key, _Session(session_id, entry.line))
        sessions.move_to_end(key)
        if len(session.items) <= 2 * MAX_MESSAGES:  # The run is refused anyway beyond that.
            session.items.append(item)
        if len(sessions) > _MAX_OPEN_SESSIONS:
            yield path, sessions.popitem(last=False)[1].as_entry()
    for session in sorted(sessions.values(), key=lambda session: session.line):
        yield path, session.as_entry()


def _starts_again(session: _Session, item: Json) -> bool:
    """Return whether a message repeats the system prompt with which the session began."""
    return item.get("role") == "system" and item == session.items[0] and len(session.items) > 1
