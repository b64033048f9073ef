"""Stores a model's replies in SQLite, under a hash of everything that shaped them.

Steps are cached, not answers. So tools still run, and a new tool result makes a new request.

With `cache.vector`, a request also matches one that differs only in the wording of its question.
"""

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
from reactune.dialects.messages import detect_dialect, finishing_call_to_answer
from reactune.llm.embeddings import embed
from reactune.llm.rewording import term_orders
from reactune.prompts.call_ids import with_numbered_calls
from reactune.prompts.prompt import find_question_start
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
_MAX_QUESTION_CHARS = 500
_MAX_CANDIDATES = 8
_WRITES_PER_EVICTION = 100


class _Lookup(NamedTuple):
    """The values by which a request is stored and found."""

    key: str
    topic: str | None = None
    """A hash that is equal for requests that differ only in the wording of their question."""
    question: str = ""


class _Entry(NamedTuple):
    """A stored reply, as JSON text, with the key and the question of its request."""

    key: str
    question: str
    reply: str


class ReplyCache:
    """Stores and finds replies to chat requests. Threads may share it.

    `scope` is everything besides the messages and tools that must be equal for a match: the
    endpoint, the API key and the request's other fields.
    """

    def __init__(self, settings: CacheSettings, path: Path) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._writes = 0
        self._database = open_database(path, _SCHEMA)
        if settings.vector:
            embed(settings.model, [""], queries=True)  # No request should wait for it to load.

    def get(self, scope: object, chat: Json) -> tuple[Json, str] | None:
        """Return the stored reply and how it matched, `exact` or `vector`, or None on a miss."""
        lookup = self._make_lookup(scope, chat)
        candidates = self._find_candidates(lookup)
        if candidates and candidates[0].key == lookup.key:
            return json.loads(candidates[0].reply), "exact"
        if entry := self._closest_rewording(lookup.question, candidates):
            return json.loads(entry.reply), "vector"
        return None

    def put(self, scope: object, chat: Json, reply: Json) -> None:
        """Store a reply, unless it or its question holds an API key."""
        lookup = self._make_lookup(scope, chat)
        reply_text = json.dumps(reply)
        stored_text = reply_text + lookup.question
        if scrub(stored_text) != stored_text:
            return
        with self._transaction() as database:
            row = (*lookup, reply_text, time.time())
            database.execute("insert or replace into replies values (?, ?, ?, ?, ?)", row)
            if self._writes % _WRITES_PER_EVICTION == 0:
                database.execute(
                    "delete from replies where at < ? or key in"
                    " (select key from replies order by at desc limit -1 offset ?)",
                    (time.time() - self._settings.ttl_s, self._settings.max_entries),
                )
            self._writes += 1

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Lock the database and hide its errors: a failure, such as a full disk, is only a miss."""
        with self._lock, suppress(sqlite3.Error, UnicodeError), self._database:
            yield self._database

    def _find_candidates(self, lookup: _Lookup) -> list[_Entry]:
        """Return the unexpired entries: the exact match first, then the newest of the topic."""
        oldest = time.time() - self._settings.ttl_s
        rows = []
        with self._transaction() as database:
            rows = database.execute(
                "select key, question, reply from replies where (key = ? or topic = ?) and at > ?"
                " order by key = ? desc, at desc limit ?",
                (lookup.key, lookup.topic, oldest, lookup.key, _MAX_CANDIDATES),
            ).fetchall()
        return [_Entry(*row) for row in rows]

    def _closest_rewording(self, question: str, candidates: list[_Entry]) -> _Entry | None:
        """Return the entry with the same terms whose embedding is closest, if close enough."""
        ignored = self._settings.ignore
        rewordings = [
            entry
            for entry in candidates
            if term_orders(entry.question, ignored) & term_orders(question, ignored)
        ]
        if not rewordings:
            return None
        texts = [question, *(entry.question for entry in rewordings)]
        vectors = embed(self._settings.model, texts, queries=True)
        cosines = vectors[1:] @ vectors[0]
        if cosines.max() >= self._settings.similarity:
            return rewordings[int(cosines.argmax())]
        return None

    def _make_lookup(self, scope: object, chat: Json) -> _Lookup:
        """Hash a request. It has a topic only if the vector cache can match its question."""
        messages = with_numbered_calls(chat["messages"])
        key = _digest([scope, chat["tools"], messages])
        if not self._settings.vector:
            return _Lookup(key)
        position = _find_question(messages)
        if position is None:
            return _Lookup(key)
        # One message may hold the prompt, then the question, then the steps so far.
        text = messages[position]["content"]
        start = find_question_start(messages[:position], text)[0]
        end = start + scratchpad_start(text[start:])
        if end - start > _MAX_QUESTION_CHARS:
            return _Lookup(key)
        question = text[start:end]
        terms = sorted(min(term_orders(question, self._settings.ignore)))
        rest = [*messages[:position], text[:start], text[end:], *messages[position + 1 :]]
        topic = _digest([scope, chat["tools"], rest, terms]) if terms else None
        return _Lookup(key, topic, question.strip())


def _find_question(messages: list[Json]) -> int | None:
    """Return the position of the last user message that is not a tool's result."""
    dialect = detect_dialect(messages)
    for position in reversed(range(len(messages))):
        if messages[position]["role"] != "user":
            continue
        if position == 0 or messages[position - 1]["role"] != "assistant":
            return position
        previous_step = finishing_call_to_answer(dialect.parse(messages[position - 1], None))
        if previous_step.answer is not None:
            return position
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
