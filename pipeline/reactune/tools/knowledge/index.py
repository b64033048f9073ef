"""The index of a folder: passages with their vectors, and SQLite's BM25 over their words."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from reactune.config.agent import KnowledgeSettings
from reactune.config.schema import Config
from reactune.core.json_values import fingerprint
from reactune.core.words import chinese_pairs, words
from reactune.llm.embeddings import embed
from reactune.store.database import open_database
from reactune.store.manifest import file_hash
from reactune.store.text import suffix_of
from reactune.tools.knowledge.documents import SUFFIXES, read_passages
from reactune_serve.base.errors import InputError, require_extra
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import counting, note

_SCHEMA = """
create table if not exists files (name text primary key, stamp text);
create table if not exists passages (
    id integer primary key, file text, place text, title text, text text, key text
);
create index if not exists passages_by_file on passages (file);
create table if not exists vectors (key text primary key, vector blob);
create virtual table if not exists terms using fts5 (title, text, tokenize = 'porter')
"""
_BATCH, _WAIT_S = 128, 600


def index(config: Config) -> Json:
    """Bring the index of `knowledge.folder` up to date, and return the counts."""
    settings = config.knowledge
    if not settings.folder or not settings.folder.is_dir():
        raise InputError(
            f"{settings.folder or 'knowledge.folder'} is no folder of documents. Set it."
        )
    require_extra("knowledge", "numpy", "pypdf")
    counts = Counter(files=0, passages=0, changed=0, removed=0, embedded=0, skipped=0)
    with exclusive(index_path(settings), _WAIT_S), closing(open_index(settings)) as database:
        try:
            _read_files(database, settings.folder, settings, counts)
            if settings.model:
                counts["embedded"] = sum(counting("embed", _embed(database, settings.model), int))
        except sqlite3.Error as error:
            raise InputError(f"{index_path(settings)}: {error}. Mend that and run again.") from None
        (counts["passages"],) = database.execute("select count(*) from passages").fetchone()
    if not counts["passages"]:
        raise InputError(f"{settings.folder} holds no text. Add {', '.join(SUFFIXES)} files.")
    return dict(counts)


def index_path(settings: KnowledgeSettings) -> Path:
    return settings.index or Path(settings.folder or "", ".reactune-index.sqlite")


def open_index(settings: KnowledgeSettings) -> sqlite3.Connection:
    return open_database(index_path(settings), _SCHEMA)


def searchable(text: str) -> list[str]:
    """Chinese has no spaces, so each character and each pair of them stands for a word."""
    listed = words(text)
    return [*listed, *chinese_pairs(listed)]


def _read_files(
    database: sqlite3.Connection, folder: Path, settings: KnowledgeSettings, counts: Counter[str]
) -> None:
    known = dict(database.execute("select name, stamp from files"))
    for path in counting("index", sorted(folder.rglob("*"))):
        parts = path.relative_to(folder).parts
        if suffix_of(path) not in SUFFIXES or any(part.startswith(".") for part in parts):
            continue
        name = "/".join(parts).encode(errors="replace").decode()
        try:
            stamp = fingerprint([file_hash(path), settings.passage_chars, settings.model])
            stale = known.get(name) != stamp
            passages = read_passages(path, settings.passage_chars) if stale else []
        except InputError as error:
            note(f"index: skipped. {error}")
            counts["skipped"] += 1
            continue
        known.pop(name, None)
        counts.update(files=1, changed=stale)
        if stale:
            with database:
                _forget(database, name)
                database.execute("insert into files values (?, ?)", (name, stamp))
                for title, text, place in passages:
                    row = (name, place, title, text, fingerprint([settings.model, title, text]))
                    new = database.execute("insert into passages values (null, ?, ?, ?, ?, ?)", row)
                    database.execute(
                        "insert into terms (rowid, title, text) values (?, ?, ?)",
                        (new.lastrowid, *(" ".join(searchable(part)) for part in (title, text))),
                    )
    with database:
        for name in known:
            _forget(database, name)
            counts["removed"] += 1
        database.execute("delete from vectors where key not in (select key from passages)")


def _forget(database: sqlite3.Connection, name: str) -> None:
    database.execute(
        "delete from terms where rowid in (select id from passages where file = ?)", (name,)
    )
    database.execute("delete from passages where file = ?", (name,))
    database.execute("delete from files where name = ?", (name,))


def _embed(database: sqlite3.Connection, model: str) -> Iterator[int]:
    """A vector is kept by its text, so an edit costs only the passages that it changed."""
    missing = database.execute(
        "select key, title || '. ' || text from passages where key not in (select key from vectors)"
        " group by key order by length(text)"
    ).fetchall()
    for at in range(0, len(missing), _BATCH):
        keys, texts = zip(*missing[at : at + _BATCH], strict=True)
        vectors = (vector.tobytes() for vector in embed(model, texts, queries=False))
        with database:
            database.executemany(
                "insert into vectors values (?, ?)", zip(keys, vectors, strict=True)
            )
        yield len(keys)
