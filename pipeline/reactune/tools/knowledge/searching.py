"""Finds passages by their words and their meaning together."""

from collections.abc import Callable
from contextlib import closing
from functools import lru_cache
from typing import Any

from reactune.config.agent import KnowledgeSettings
from reactune.config.schema import Config
from reactune.core.words import COMMON
from reactune.llm.embeddings import embed
from reactune.tools.knowledge.index import index, index_path, open_index, searchable
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note

_MAX_TERMS, _CANDIDATES, _TITLE_WEIGHT = 200, 200, 3.0


def search(config: Config, query: str) -> list[Json]:
    """The best `knowledge.top_k` passages, each with `title`, `text`, `source` and `score`."""
    index(config)
    return find(config.knowledge, query)


def find(settings: KnowledgeSettings, query: str) -> list[Json]:
    wanted = [term for term in dict.fromkeys(searchable(query)) if term not in COMMON][:_MAX_TERMS]
    with closing(open_index(settings)) as database:
        by_words = database.execute(
            "select rowid, -bm25(terms, ?, 1) as score from terms where terms match ?"
            " order by score desc limit ?",
            (_TITLE_WEIGHT, " OR ".join(f'"{term}"' for term in wanted or [""]), _CANDIDATES),
        ).fetchall()
        share = settings.meaning_weight if settings.model else 0
        scores = {row: (1 - share) * score for row, score in _scaled(by_words).items()}
        if share:
            for row, score in _scaled(_by_meaning(settings, query)).items():
                scores[row] = scores.get(row, 0) + share * score
        found = []
        for row in sorted(scores, key=lambda row: -scores[row])[: settings.top_k]:
            title, text, source = database.execute(
                "select title, text, file || place from passages where id = ?", (row,)
            ).fetchone()
            found.append({"title": title, "text": text, "source": source, "score": scores[row]})
    return found


def searcher(settings: KnowledgeSettings) -> Callable[[str], str]:
    def search_knowledge(query: str) -> str:
        """Search the documents, and get the passages that fit best.

        Args:
            query: a question or a few words
        """
        passages = (f"[{p['source']}] {p['title']}: {p['text']}" for p in find(settings, query))
        return "\n\n".join(passages) or "No results."

    return search_knowledge


def get_ready(config: Config) -> None:
    """Update the index and load the model, so that no call's time limit pays for either."""
    if changed := index(config)["changed"]:
        note(f"index: read {changed:,} new or changed files.")
    find(config.knowledge, "")


def _scaled(ranked: list[tuple[int, float]]) -> dict[int, float]:
    """The best is 1. BM25 and cosines have no common scale but that of their own candidates."""
    top = ranked[0][1] if ranked else 0
    floor = ranked[-1][1] if len(ranked) == _CANDIDATES else 0
    return {row: (score - floor) / max(top - floor, 1e-12) for row, score in ranked}


def _by_meaning(settings: KnowledgeSettings, query: str) -> list[tuple[int, float]]:
    with closing(open_index(settings)) as database:
        state = tuple(database.execute("select name, stamp from files"))
        state += database.execute("select count(*) from vectors").fetchone()
    rows, matrix = _vectors(settings.model_dump_json(), (index_path(settings).absolute(), state))
    cosines = matrix @ embed(str(settings.model), [query], queries=True)[0]
    return [(rows[at], float(cosines[at])) for at in (-cosines).argsort()[:_CANDIDATES]]


@lru_cache(maxsize=2)
def _vectors(settings_json: str, _state: object) -> tuple[tuple[int, ...], Any]:
    import numpy

    with closing(open_index(KnowledgeSettings.model_validate_json(settings_json))) as database:
        stored = database.execute("select id, vector from passages join vectors using (key)")
        rows, vectors = zip(*stored, strict=True)
    return rows, numpy.frombuffer(b"".join(vectors), "float32").reshape(len(rows), -1)
