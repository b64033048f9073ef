"""The cache itself: replies in SQLite, by a hash of everything that shaped them."""

import hashlib
import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from reactune.config.agent import CacheSettings
from reactune.dialects.messages import detect_dialect, finishing
from reactune.llm.embeddings import embed
from reactune.llm.rewording import readings
from reactune.prompts.call_ids import with_numbered_calls
from reactune.prompts.prompt import find_head
from reactune.prompts.scratchpads import scratchpad_start
from reactune.store.database import open_database
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import scrub

_SCHEMA = """
pragma journal_mode = wal;
pragma synchronous = off;
create table if not exists replies (
    key text primary key, topic text, question text, reply text, at real
);
create index if not exists replies_by_topic on replies (topic);
create index if not exists replies_by_age on replies (at)
"""
_LONGEST_QUESTION, _CANDIDATES, _TIDY_EVERY = 500, 8, 100


class _Request(NamedTuple):
    key: str
    topic: str | None
    """Equal for requests that differ only in their question's wording."""
    question: str


class ReplyCache:
    """`scope` is whatever else must be the same: the endpoint, the API key, the other fields."""

    def __init__(self, settings: CacheSettings, path: Path) -> None:
        self._settings, self._lock, self._writes = settings, threading.Lock(), 0
        self._database = open_database(path, _SCHEMA)
        if settings.vector:
            embed(settings.model, [""], queries=True)  # No request should wait for the model.

    def get(self, scope: object, chat: Json) -> tuple[Json, str] | None:
        """The reply, and whether it matched as `exact` or by `vector`."""
        asked, since = self._read(scope, chat), time.time() - self._settings.ttl_s
        rows = []
        with self._guarded() as database:
            rows = database.execute(
                "select key, question, reply from replies where (key = ? or topic = ?) and at > ?"
                " order by key = ? desc, at desc limit ?",
                (asked.key, asked.topic, since, asked.key, _CANDIDATES),
            ).fetchall()
        if rows and rows[0][0] == asked.key:
            return json.loads(rows[0][2]), "exact"
        ignored = self._settings.ignore
        rows = [
            row for row in rows if readings(row[1], ignored) & readings(asked.question, ignored)
        ]
        if not rows:
            return None
        texts = [asked.question, *(row[1] for row in rows)]
        vectors = embed(self._settings.model, texts, queries=True)
        cosines = vectors[1:] @ vectors[0]
        close = cosines.max() >= self._settings.similarity
        return (json.loads(rows[int(cosines.argmax())][2]), "vector") if close else None

    def put(self, scope: object, chat: Json, reply: Json) -> None:
        asked, text = self._read(scope, chat), json.dumps(reply)
        if scrub(text + asked.question) != text + asked.question:
            return  # No key reaches the disk.
        with self._guarded() as database:
            database.execute(
                "insert or replace into replies values (?, ?, ?, ?, ?)", (*asked, text, time.time())
            )
            if not self._writes % _TIDY_EVERY:
                database.execute(
                    "delete from replies where at < ? or key in"
                    " (select key from replies order by at desc limit -1 offset ?)",
                    (time.time() - self._settings.ttl_s, self._settings.max_entries),
                )
            self._writes += 1

    @contextmanager
    def _guarded(self) -> Iterator[sqlite3.Connection]:
        """A cache that fails, as on a full disk, only misses."""
        with self._lock, suppress(sqlite3.Error, UnicodeError), self._database:
            yield self._database

    def _read(self, scope: object, chat: Json) -> _Request:
        messages = with_numbered_calls(chat["messages"])
        key = _digest([scope, chat["tools"], messages])
        at = _question_at(messages) if self._settings.vector else None
        if at is None:
            return _Request(key, None, "")
        text = messages[at]["content"]
        start = find_head(messages[:at], text)[0]
        end = start + scratchpad_start(text[start:])
        if end - start > _LONGEST_QUESTION:
            return _Request(key, None, "")
        terms = sorted(min(readings(text[start:end], self._settings.ignore)))
        rest = [*messages[:at], text[:start], text[end:], *messages[at + 1 :]]
        topic = _digest([scope, chat["tools"], rest, terms]) if terms else None
        return _Request(key, topic, text[start:end].strip())


def _question_at(messages: list[Json]) -> int | None:
    """The user's last message that is no tool's result."""
    dialect = detect_dialect(messages)
    for at in reversed(range(len(messages))):
        before = messages[at - 1] if at and messages[at - 1]["role"] == "assistant" else None
        if messages[at]["role"] == "user" and (
            not before or finishing(dialect.parse(before, None)).answer is not None
        ):
            return at
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
