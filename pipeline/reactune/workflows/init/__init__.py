"""Writes a small project that runs as it is, for a user to turn into their own."""

import csv
import io
import json
import os
from importlib.resources import files
from pathlib import Path
from random import Random

from reactune.workflows.bases.advice import BaseAdvice, recommend_base
from reactune_serve.base.atomic import write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

_CHINESE = ("zh", "chinese", "中文")
_TASKS_PER_SPLIT = {"train": 120, "dev": 20, "test": 20}
_QUESTIONS_BY_FIELD = {
    "status": [
        "What is the status of order {}?",
        "Has order {} gone out yet?",
        "订单{}是什么状态？",
    ],
    "city": ["Where is order {} going?", "Which city gets order {}?", "订单{}寄到哪个城市？"],
}
_VALUES_BY_FIELD = {
    "status": ["packed", "shipped", "delivered", "returned"],
    "city": ["Chengdu", "Lagos", "Lima", "Oslo", "Qingdao", "Turin"],
}


def init(folder: str | Path, *, language: str | None = None, runs: int | None = None) -> list[Path]:
    """Write a config, tools and tasks into `folder`, and return the paths of the files.

    The config recommends a base for an agent with so many good `runs`, in `language`, such as `en`
    or `zh`. If any of the files exists already, it raises `InputError` and writes nothing.
    """
    templates = {
        name: (files(__package__) / name).read_text(encoding="utf-8")
        for name in ("reactune.yaml", "tools.py")
    }
    advice = base_for(language, runs).sentence()
    templates["reactune.yaml"] = templates["reactune.yaml"].replace("{advice}", advice)
    texts = {Path(folder, name): text for name, text in (templates | _generate_data()).items()}
    for path in texts:
        if path.exists():
            raise InputError(f"{path} exists already. Name a new folder.")
    for path, text in texts.items():
        write_text(path, text)
    return list(texts)


def base_for(language: str | None, runs: int | None) -> BaseAdvice:
    """Return the base to recommend. The language is that of `$LANG` unless it is given."""
    language = language or os.environ.get("LANG", "")
    return recommend_base(chinese=language.lower().startswith(_CHINESE), good_runs=runs)


def _generate_data() -> dict[str, str]:
    """Return the text of each data file by name: a table of orders, and a task for each order."""
    random = Random(0)
    order_numbers = iter(random.sample(range(1000, 10_000), sum(_TASKS_PER_SPLIT.values())))
    table = io.StringIO()
    writer = csv.DictWriter(table, ["id", *_VALUES_BY_FIELD], lineterminator="\n")
    writer.writeheader()
    texts = {}
    for split, size in _TASKS_PER_SPLIT.items():
        lines = []
        for _ in range(size):
            order = {"id": f"A{next(order_numbers)}"}
            for field, values in _VALUES_BY_FIELD.items():
                order[field] = random.choice(values)
            writer.writerow(order)
            lines.append(json.dumps(_make_task(order, random), ensure_ascii=False) + "\n")
        texts[f"{split}.jsonl"] = "".join(lines)
    texts["orders.csv"] = table.getvalue()
    return texts


def _make_task(order: dict[str, str], random: Random) -> Json:
    field = random.choice(list(_QUESTIONS_BY_FIELD))
    question = random.choice(_QUESTIONS_BY_FIELD[field]).format(order["id"])
    return {"question": question, "answer": order[field], "gold": order["id"]}
