"""Finds passages by their words and their meaning together."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache
from typing import Any

from reactune.config.agent import KnowledgeSettings
from reactune.config.schema import Config
from reactune.core.words import COMMON
from reactune.llm.embeddings import embed
from reactune.tools.knowledge.index import index_path, open_index, search_terms, update_index
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note

_Ranking = list[tuple[int, float]]
"""The ids of passages with their scores, best first."""

_MAX_TERMS = 200
_MAX_CANDIDATES = 200
_TITLE_WEIGHT = 3.0
_MIN_SCORE_RANGE = 1e-12


def search(config: Config, query: str) -> list[Json]:
    """Update the index, and return the `knowledge.top_k` passages that best fit `query`.

    Each has `title`, `text`, `source` and `score`.
    """
    update_index(config.knowledge)
    return find_passages(config.knowledge, query)


def find_passages(settings: KnowledgeSettings, query: str) -> list[Json]:
    """Return the best passages as `search` does, but without updating the index first."""
    meaning_weight = settings.meaning_weight if settings.model else 0
    with closing(open_index(settings)) as database:
        word_scores = _scale(_rank_by_words(database, query))
        scores = {row: (1 - meaning_weight) * score for row, score in word_scores.items()}
        if meaning_weight:
            for row, score in _scale(_rank_by_meaning(settings, query)).items():
                scores[row] = scores.get(row, 0) + meaning_weight * score
        passages = []
        for row in sorted(scores, key=lambda row: -scores[row])[: settings.top_k]:
            title, text, source = database.execute(
                "select title, text, file || place from passages where id = ?", (row,)
            ).fetchone()
            passages.append({"title": title, "text": text, "source": source, "score": scores[row]})
    return passages


def make_search_tool(settings: KnowledgeSettings) -> Callable[[str], str]:
    """Return the function `search_knowledge`, which gives the best passages as one text."""

    # The model sees this function's name and docstring.
    def search_knowledge(query: str) -> str:
        """Search the documents, and get the passages that fit best.

        Args:
            query: a question or a few words
        """
        texts = [
            f"[{passage['source']}] {passage['title']}: {passage['text']}"
            for passage in find_passages(settings, query)
        ]
        return "\n\n".join(texts) or "No results."

    return search_knowledge


def warm_up(settings: KnowledgeSettings) -> None:
    """Update the index and load the model now, so that neither uses up a tool call's time."""
    if changed := update_index(settings)["changed"]:
        note(f"index: read {changed:,} new or changed files.")
    find_passages(settings, "")


def _scale(ranking: _Ranking) -> dict[int, float]:
    """Scale a ranking so that its best score is 1, and its last is 0 if the ranking is full.

    BM25 scores and cosines have no common scale, so each is measured against its own candidates.
    """
    if not ranking:
        return {}
    best = ranking[0][1]
    floor = 0.0
    if len(ranking) == _MAX_CANDIDATES:
        floor = ranking[-1][1]
    score_range = max(best - floor, _MIN_SCORE_RANGE)
    return {row: (score - floor) / score_range for row, score in ranking}


def _rank_by_words(database: sqlite3.Connection, query: str) -> _Ranking:
    """Rank passages by BM25."""
    terms = [term for term in dict.fromkeys(search_terms(query)) if term not in COMMON]
    if not terms:
        terms = [""]  # SQLite refuses an empty query, but accepts an empty phrase.
    any_term = " OR ".join(f'"{term}"' for term in terms[:_MAX_TERMS])
    return database.execute(
        "select rowid, -bm25(terms, ?, 1) as score from terms where terms match ?"
        " order by score desc limit ?",
        (_TITLE_WEIGHT, any_term, _MAX_CANDIDATES),
    ).fetchall()


def _rank_by_meaning(settings: KnowledgeSettings, query: str) -> _Ranking:
    """Rank passages by the cosine between their embedding and the query's."""
    with closing(open_index(settings)) as database:
        files = tuple(database.execute("select name, stamp from files"))
        (vector_count,) = database.execute("select count(*) from vectors").fetchone()
    version = (index_path(settings).absolute(), files, vector_count)
    rows, matrix = _load_vectors(settings.model_dump_json(), version)
    cosines = matrix @ embed(str(settings.model), [query], queries=True)[0]
    best_positions = (-cosines).argsort()[:_MAX_CANDIDATES]
    return [(rows[position], float(cosines[position])) for position in best_positions]


@lru_cache(maxsize=2)
def _load_vectors(settings_json: str, _version: object) -> tuple[tuple[int, ...], Any]:
    """Return the ids of all passages, and a matrix of their vectors.

    `_version` is only a cache key: when the index changes, the vectors are loaded again.
    """
    import numpy

    with closing(open_index(KnowledgeSettings.model_validate_json(settings_json))) as database:
        stored = database.execute("select id, vector from passages join vectors using (key)")
        rows, vectors = zip(*stored, strict=True)
    return rows, numpy.frombuffer(b"".join(vectors), "float32").reshape(len(rows), -1)
