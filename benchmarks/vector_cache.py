"""Measures how often the vector cache answers a rewording, and how often it answers wrongly.

Each set's questions are cached under one prompt. A hit is wrong if its task has another `gold`.
Each question is asked in other words, and also with one of its values changed.
"""

import argparse
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random

import reactune
from reactune.config.agent import CacheSettings
from reactune.llm.cache import ReplyCache
from reactune.llm.embeddings import embed

ROOT = Path(__file__).parents[1]
Asked = tuple[str, str]
"""This pairs a question with its meaning, which all its rewordings share."""

# No real rewordings come with the tables, so a script makes them. The cache knows only some kinds.
EDITS = [
    (r"^(.)", lambda m: f"Could you tell me {m[1].lower()}"),
    (r"\W*$", ", please?"),
    (r"^What (is|was) ", "Give me "),
    (r"^What (is|was) ", "I'm after "),
    (r"^(Wh\w+ .{8,}?),? ((?:when|for|with|on) .+?)\W*$", r"\2, \1?"),
    (r"^", "Going by the table, "),
    (r" with ", " that has "),
    (r" (larger|more|greater) than ", " above "),
    (r"^Which ", "What "),
    (r"^Name ", "What is "),
    (r" when ", " where "),
]


def tables(split: str) -> tuple[list[Asked], list[Asked], list[Asked]]:
    """Return the tables questions, their rewordings, and similar ones with another meaning."""
    config = reactune.load_config(ROOT / "configs" / "tables.yaml")
    tasks, random = reactune.read_tasks(getattr(config.tasks, split)), Random(0)
    values: dict[str, list[str]] = {}
    for task in reactune.read_tasks(str(config.tasks.train)):
        for column, value in task.gold["where"].items():
            values.setdefault(column, []).append(value)
    known, reworded, others = list[Asked](), list[Asked](), list[Asked]()
    for task in tasks:
        known.append((task.question, meaning := json.dumps(task.gold)))
        edited = {re.sub(old, new, task.question, count=1) for old, new in EDITS} - {task.question}
        reworded += [(text, meaning) for text in sorted(edited)]
        for column, value in task.gold["where"].items():
            other = random.choice(values.get(column, [value]))
            if other != value and value in task.question.lower():
                gold = task.gold | {"where": task.gold["where"] | {column: other}}
                others.append((task.question.lower().replace(value, other), json.dumps(gold)))
    return known, reworded, others


def stocks(split: str) -> tuple[list[Asked], list[Asked], list[Asked]]:
    """Return the same three lists for stocks. The data's other templates give the rewordings."""
    every, tasks = (reactune.read_tasks(ROOT / f"data/stocks/{n}.jsonl") for n in ("train", split))

    def pattern(task: reactune.Task) -> str:
        text = task.question
        for number, name in enumerate(task.gold["prices"]):
            text = text.replace(name, f"{{{number}}}")
        return text

    def ways(task: reactune.Task) -> Iterator[tuple[str, str]]:
        alike = (t for t in every if t.data == task.data)
        for text, wants in sorted({(pattern(t), t.gold["wants"]) for t in alike}):
            if (wants == "price") == (task.gold["wants"] == "price"):
                yield text, wants

    def asked(text: str, wants: str, names: list[str]) -> Asked:
        return text.format(*names), json.dumps([wants, sorted(names)])

    known, reworded, others, random = list[Asked](), list[Asked](), list[Asked](), Random(0)
    companies = sorted({name for task in every for name in task.gold["prices"]})
    for task in tasks:
        names, own = list(task.gold["prices"]), (pattern(task), task.gold["wants"])
        known.append(asked(*own, names))
        for way in (way for way in ways(task) if way != own):
            (reworded if way[1] == own[1] else others).append(asked(*way, names))
        similar = [name for name in companies if name[:2] == names[0][:2] and name != names[0]]
        others += [
            asked(*own, [name, *names[1:]]) for name in random.sample(similar, min(3, len(similar)))
        ]
    return known, reworded, others


def measure(settings: CacheSettings, known: list[Asked], *queries: list[Asked]) -> Iterator[object]:
    """Cache `known`, and yield the hits with and without `ignore`, then for a cosine alone."""

    def chat(text: str) -> dict[str, object]:
        return {"messages": [{"role": "user", "content": text}], "tools": []}

    def scores(hits: list[str | None]) -> dict[str, int]:
        counts = Counter(rewordings=len(queries[0]), found=0, look_alikes=len(queries[1]), wrong=0)
        for at, (hit, (_, meaning)) in enumerate(zip(hits, asked, strict=True)):
            counts.update(hits=bool(hit), wrong=hit not in (None, meaning))
            counts.update(found=hit == meaning and at < len(queries[0]))
        return dict(counts)

    asked = [query for part in queries for query in part]
    for ignored in dict.fromkeys([(), tuple(settings.ignore)]):
        with tempfile.TemporaryDirectory() as folder:
            changed = settings.model_copy(update={"vector": True, "ignore": list(ignored)})
            cache = ReplyCache(changed, Path(folder, "cache.sqlite"))
            for text, meaning in known:
                cache.put("", chat(text), {"content": meaning})
            found = (cache.get("", chat(text)) for text, _ in asked)
            yield {"ignore": bool(ignored)} | scores([hit and hit[0]["content"] for hit in found])
    ours, theirs = (embed(settings.model, [t for t, _ in p], queries=True) for p in (asked, known))
    best = [(row.max(), known[row.argmax()][1]) for row in ours @ theirs.T]
    yield {"cosine_alone": 0.95} | scores([hit if cosine >= 0.95 else None for cosine, hit in best])


def main() -> None:
    """Print the figures for the stocks questions and the tables questions."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    split = parser.parse_args().split
    for make in (stocks, tables):
        settings = reactune.load_config(ROOT / "configs" / f"{make.__name__}.yaml").cache
        for figures in measure(settings, *make(split)):
            print(json.dumps({make.__name__: figures}), flush=True)


if __name__ == "__main__":
    main()
