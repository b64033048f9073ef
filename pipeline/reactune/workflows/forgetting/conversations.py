"""Finds every record of the conversations that have a session's id or hold a text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from reactune.config.data import LogSettings
from reactune.core.trajectory import Trajectory
from reactune.core.words import fold
from reactune.importers.gateway_files import read_gateway_records
from reactune.importers.rebuilding.assembly import make_run_id
from reactune.importers.rebuilding.rebuild import rebuild_lineages
from reactune.importers.rebuilding.records import Location, RecordedExchange
from reactune.importers.rejects import Reject
from reactune.importers.sources import LogSource
from reactune.store.labels import exchange_key
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import with_progress
from reactune_serve.protocols.replies import read_reply

_NO_SIZE_LIMIT = LogSettings(max_record_mb=2**20)
_ESCAPE = re.compile(r'(?<!\\)\\++(?:u([0-9a-fA-F]{4})|([nrt])|(["/]))')
_CONTENT_FIELDS = ("request", "comment", "student_reply", "escalation", "session")


class Person:
    """Says whose conversations are meant: by their sessions, or by texts in them."""

    def __init__(self, sessions: Sequence[str], texts: Sequence[str]) -> None:
        self.sessions = set(sessions)
        # A value is matched whole: `ann@corp.com` is not `joann@corp.com` or `mary.ann@corp.com`.
        words = (r"\s+".join(map(re.escape, fold(text).split())) for text in texts)
        self._pattern = re.compile("|".join(map(_match_whole, words)))
        self._has_texts = bool(texts)

    def is_named_in(self, text: str) -> bool:
        """Return whether a text has one of the values, in any case and with any JSON escapes."""
        if not self._has_texts:
            return False
        plain = _ESCAPE.sub(_unescape, text)
        spellings = {plain, unquote(plain)}  # A value may stand in a URL.
        return any(self._pattern.search(fold(spelling)) for spelling in spellings)

    def has_record(self, record: Json) -> bool:
        """Return whether one record shows by itself that it is theirs."""
        if _session_of(record) in self.sessions:
            return True
        if not self._has_texts:
            return False
        # A stream may cut a value into tokens, and a token count is no text. So the reply is read.
        reply = read_reply(record.get("response") or "")
        contents = [record.get(key) for key in _CONTENT_FIELDS]
        contents.append(reply.message if reply else record.get("response"))
        return any(map(self.is_named_in, _list_texts(contents)))


def _match_whole(pattern: str) -> str:
    if "@" in pattern:
        return rf"(?<![a-z0-9])(?<![a-z0-9][._+-]){pattern}(?![.-]?[a-z0-9])"
    return rf"(?<![a-z0-9]){pattern}(?![a-z0-9])"


def _session_of(record: Json) -> str | None:
    return str(record["session"]) if record.get("session") else None


def _unescape(escape: re.Match[str]) -> str:
    if escape[1]:
        return chr(int(escape[1], 16))
    return " " if escape[2] else escape[3]


def _list_texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _list_texts(item)
    elif value is not None:
        yield str(value)


@dataclass
class Found:
    """The records to remove, and the names by which other files know them."""

    locations: set[Location] = field(default_factory=set)
    run_ids: set[str] = field(default_factory=set)
    """The id of each run at each of its steps, since it may have been imported at any time."""
    response_ids: set[str] = field(default_factory=set)
    replies: set[tuple[int | None, str | None]] = field(default_factory=set)
    """The line and the id of each reply. Some servers give many replies one id."""
    label_keys: set[str] = field(default_factory=set)
    sessions: set[str] = field(default_factory=set)
    conversations: int = 0
    all_conversations: int = 0

    def has_run(self, run: Trajectory) -> bool:
        """Return whether a stored run was made of the records."""
        exchanges = (step.exchange for step in run.steps if step.exchange)
        replies = ((exchange.line, exchange.response_id) for exchange in exchanges)
        return run.id in self.run_ids or not self.replies.isdisjoint(replies)


def find_records(sources: Sequence[LogSource], person: Person) -> Found:
    """Return the records that are the person's, and the others of the same conversations."""
    found = Found(sessions=set(person.sessions))
    for location, record in _read(sources, "search"):
        if person.has_record(record):
            found.locations.add(location)
            # Feedback shows whose conversation it is about.
            found.response_ids.update(filter(None, [record.get("response_id")]))
            found.sessions.update(filter(None, [_session_of(record)]))
    matched = set(found.locations)
    voted_ids = set(found.response_ids)
    for exchanges in rebuild_lineages(lambda: read_gateway_records(sources, _NO_SIZE_LIMIT)):
        found.all_conversations += 1
        session = _session_of(exchanges[0].record)
        is_theirs = any(e.location in matched or e.reply.id in voted_ids for e in exchanges)
        if is_theirs or session in found.sessions:
            _add_run(found, exchanges)
    _add_related_records(found, sources)
    return found


def _add_run(found: Found, exchanges: list[RecordedExchange]) -> None:
    found.conversations += 1
    for exchange in exchanges:
        found.locations.add(exchange.location)
        found.run_ids.add(make_run_id(exchanges[0], exchange))
        if exchange.reply.id:
            found.response_ids.add(exchange.reply.id)
            found.replies.add((exchange.location[1], exchange.reply.id))
            found.label_keys.add(exchange_key(exchange.reply.id, exchange.reply.message))


def _add_related_records(found: Found, sources: Sequence[LogSource]) -> None:
    """Add the feedback and the shadow replies, and any other request of the same sessions."""
    for location, record in _read(sources, "search again"):
        is_about_reply = record.get("response_id") in found.response_ids
        if is_about_reply or _session_of(record) in found.sessions:
            found.locations.add(location)


def _read(sources: Sequence[LogSource], label: str) -> Iterator[tuple[Location, Json]]:
    for item in with_progress(f"forget: {label}", read_gateway_records(sources, _NO_SIZE_LIMIT)):
        if not isinstance(item, Reject) and isinstance(item[1], dict):
            yield item
