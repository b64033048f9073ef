"""Writes a small project that runs as it is, for a user to turn into their own."""

import csv
import io
import json
from importlib.resources import files
from pathlib import Path
from random import Random

from reactune_serve.base.atomic import write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

_SPLITS = {"train": 120, "dev": 20, "test": 20}
_QUESTIONS = {
    "status": [
        "What is the status of order {}?",
        "Has order {} gone out yet?",
        "订单{}是什么状态？",
    ],
    "city": ["Where is order {} going?", "Which city gets order {}?", "订单{}寄到哪个城市？"],
}
_VALUES = {
    "status": ["packed", "shipped", "delivered", "returned"],
    "city": ["Chengdu", "Lagos", "Lima", "Oslo", "Qingdao", "Turin"],
}


def init(folder: str | Path) -> list[Path]:
    """Write a config, tools and tasks into `folder`, and return the files."""
    texts = {
        name: (files(__package__) / name).read_text(encoding="utf-8")
        for name in ("reactune.yaml", "tools.py")
    }
    paths = {Path(folder, name): text for name, text in (texts | _data()).items()}
    if taken := [path for path in paths if path.exists()]:
        raise InputError(f"{taken[0]} exists already. Name a new folder.")
    for path, text in paths.items():
        write_text(path, text)
    return list(paths)


def _data() -> dict[str, str]:
    random, table, texts = Random(0), io.StringIO(), {}
    numbers = iter(random.sample(range(1000, 10_000), sum(_SPLITS.values())))
    orders = csv.DictWriter(table, ["id", *_VALUES], lineterminator="\n")
    orders.writeheader()
    for split, size in _SPLITS.items():
        tasks: list[Json] = []
        for _ in range(size):
            order = {"id": f"A{next(numbers)}"} | {k: random.choice(v) for k, v in _VALUES.items()}
            orders.writerow(order)
            field = random.choice([*_QUESTIONS])
            question = random.choice(_QUESTIONS[field]).format(order["id"])
            tasks.append({"question": question, "answer": order[field], "gold": order["id"]})
        texts[f"{split}.jsonl"] = "".join(json.dumps(t, ensure_ascii=False) + "\n" for t in tasks)
    return texts | {"orders.csv": table.getvalue()}
