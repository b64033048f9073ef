"""Indexes a folder in SQLite: its passages, their vectors, and their words for BM25."""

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
from reactune.tools.knowledge.documents import SUFFIXES, Passage, read_passages
from reactune_serve.base.errors import InputError, require_extra
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note, with_progress

_SCHEMA = """
create table if not exists files (name text primary key, stamp text);
create table if not exists passages (
    id integer primary key, file text, place text, title text, text text, key text
);
create index if not exists passages_by_file on passages (file);
create table if not exists vectors (key text primary key, vector blob);
create virtual table if not exists terms using fts5 (title, text, tokenize = 'porter')
"""
_EMBED_BATCH_SIZE = 128
_LOCK_WAIT_S = 600


def index(config: Config) -> Json:
    """Bring the index of `knowledge.folder` up to date, and return the counts."""
    return update_index(config.knowledge)


def update_index(settings: KnowledgeSettings) -> Json:
    """Index new and changed files, drop the deleted ones, and return the counts."""
    if not settings.folder or not settings.folder.is_dir():
        raise InputError(
            f"{settings.folder or 'knowledge.folder'} is no folder of documents. Set it."
        )
    require_extra("knowledge", "numpy", "pypdf")
    counts = Counter(files=0, passages=0, changed=0, removed=0, embedded=0, skipped=0)
    path = index_path(settings)
    with exclusive(path, _LOCK_WAIT_S), closing(open_index(settings)) as database:
        try:
            _update_files(database, settings.folder, settings, counts)
            if settings.model:
                batch_sizes = _embed_new_passages(database, settings.model)
                counts["embedded"] = sum(with_progress("embed", batch_sizes, int))
        except sqlite3.Error as error:
            raise InputError(f"{path}: {error}. Fix that and run again.") from None
        (counts["passages"],) = database.execute("select count(*) from passages").fetchone()
    if not counts["passages"]:
        raise InputError(f"{settings.folder} holds no text. Add {', '.join(SUFFIXES)} files.")
    return dict(counts)


def index_path(settings: KnowledgeSettings) -> Path:
    """Return the index file's path. By default it is a hidden file among the documents."""
    return settings.index or Path(settings.folder or "", ".reactune-index.sqlite")


def open_index(settings: KnowledgeSettings) -> sqlite3.Connection:
    """Open the index, and create an empty one if there is none."""
    return open_database(index_path(settings), _SCHEMA)


def search_terms(text: str) -> list[str]:
    """Split `text` into the terms that BM25 matches.

    Chinese has no spaces, so each character and each pair of characters counts as a word.
    """
    text_words = words(text)
    return [*text_words, *chinese_pairs(text_words)]


def _update_files(
    database: sqlite3.Connection, folder: Path, settings: KnowledgeSettings, counts: Counter[str]
) -> None:
    """Make the stored passages match the folder, and add to `counts`."""
    # A stamp hashes a file's content and the settings that shape its passages. Each file that is
    # read leaves this dict, so the files that remain are deleted or unreadable.
    old_stamps = dict(database.execute("select name, stamp from files"))
    for path in with_progress("index", sorted(folder.rglob("*"))):
        parts = path.relative_to(folder).parts
        if suffix_of(path) not in SUFFIXES or any(part.startswith(".") for part in parts):
            continue
        name = "/".join(parts).encode(errors="replace").decode()
        passages = None
        try:
            stamp = fingerprint([file_hash(path), settings.passage_chars, settings.model])
            if old_stamps.get(name) != stamp:
                passages = read_passages(path, settings.passage_chars)
        except InputError as error:
            note(f"index: skipped. {error}")
            counts["skipped"] += 1
            continue
        old_stamps.pop(name, None)
        counts["files"] += 1
        if passages is not None:
            counts["changed"] += 1
            with database:
                _delete_file(database, name)
                database.execute("insert into files values (?, ?)", (name, stamp))
                _insert_passages(database, name, passages, settings.model)
    with database:
        for name in old_stamps:
            _delete_file(database, name)
            counts["removed"] += 1
        database.execute("delete from vectors where key not in (select key from passages)")


def _insert_passages(
    database: sqlite3.Connection, name: str, passages: list[Passage], model: str | None
) -> None:
    for title, text, place in passages:
        vector_key = fingerprint([model, title, text])
        row = (name, place, title, text, vector_key)
        inserted = database.execute("insert into passages values (null, ?, ?, ?, ?, ?)", row)
        database.execute(
            "insert into terms (rowid, title, text) values (?, ?, ?)",
            (inserted.lastrowid, " ".join(search_terms(title)), " ".join(search_terms(text))),
        )


def _delete_file(database: sqlite3.Connection, name: str) -> None:
    database.execute(
        "delete from terms where rowid in (select id from passages where file = ?)", (name,)
    )
    database.execute("delete from passages where file = ?", (name,))
    database.execute("delete from files where name = ?", (name,))


def _embed_new_passages(database: sqlite3.Connection, model: str) -> Iterator[int]:
    """Embed the passages that have no vector, and yield the size of each finished batch.

    A vector is stored under a hash of its text, so after an edit only changed passages need one.
    """
    missing = database.execute(
        "select key, title || '. ' || text from passages where key not in (select key from vectors)"
        " group by key order by length(text)"
    ).fetchall()
    for start in range(0, len(missing), _EMBED_BATCH_SIZE):
        keys, texts = zip(*missing[start : start + _EMBED_BATCH_SIZE], strict=True)
        vectors = (vector.tobytes() for vector in embed(model, texts, queries=False))
        with database:
            database.executemany(
                "insert into vectors values (?, ?)", zip(keys, vectors, strict=True)
            )
        yield len(keys)
