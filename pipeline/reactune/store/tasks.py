"""The user's questions, from JSONL, JSON or CSV."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reactune.core.json_values import as_text, fingerprint
from reactune.core.words import normalized
from reactune.store import sheets
from reactune.store.records import read_records
from reactune.store.text import suffix_of
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

_KNOWN = ("id", "question", "answer", "group", "gold")
_PART = re.compile(r"(.+)#(\d{0,9}):(\d{0,9})")


@dataclass(frozen=True)
class Task:
    """A question. Models see `question` alone; tools and checkers may read the rest."""

    id: str
    question: str
    answer: str | None = None
    group: str | None = None
    """Tasks of one group are related, and never stand on both sides of a split."""
    gold: Any = None
    """What a reference teacher needs to solve the task."""
    data: Json = field(default_factory=dict)
    """The record's other fields."""


def read_tasks(path: str | Path) -> list[Task]:
    """`FILE#10:50` stands for the tasks from the 11th to the 50th."""
    part = None if Path(path).exists() else _PART.fullmatch(str(path))
    path = Path(part[1] if part else path)
    tasks: list[Task] = []
    lines: dict[str, int] = {}
    for line, row in _rows(path):
        task = _task(row, f"{path}:{line}")
        if task.id in lines:
            what = "id" if row.get("id") not in (None, "") else "task"
            raise InputError(
                f"{path}:{line}: this repeats the {what} of line {lines[task.id]}. "
                "Remove one, or give each its own id."
            )
        lines[task.id] = line
        tasks.append(task)
    if part:
        tasks = tasks[slice(*(int(end) if end else None for end in part.groups()[1:]))]
    if not tasks:
        raise InputError(
            f'{path} holds no tasks. Add lines like {{"question": "…", "answer": "…"}}.'
        )
    return tasks


def question_key(question: str) -> str:
    """Equal for questions that differ only in case, width, spacing or closing punctuation."""
    folded = normalized("NFKC", question).casefold().strip().removeprefix("question:")
    return "".join(folded.split()).rstrip("?!.。")


def _task(row: Any, place: str) -> Task:
    question = row.get("question") if isinstance(row, dict) else None
    if not isinstance(question, str) or not question.strip():
        raise InputError(f'{place}: this task has no "question" text. Add one, or remove the line.')

    def text(key: str) -> str | None:
        return None if row.get(key) in (None, "") else as_text(row[key])

    data = {key: value for key, value in row.items() if key not in _KNOWN}
    return Task(
        id=text("id") or fingerprint([question.strip(), data]),
        question=question.strip(),
        answer=text("answer"),
        group=text("group"),
        gold=row.get("gold"),
        data=data,
    )


def _rows(path: Path) -> Iterator[tuple[int, Any]]:
    if suffix_of(path) not in sheets.SUFFIXES:
        yield from read_records(path)
        return
    for entry in sheets.read_sheet(path, _KNOWN, ["question"]):
        if entry.problem:
            raise InputError(f"{path}:{entry.line}: {entry.problem}. Fix or remove that row.")
        yield entry.line, entry.value
