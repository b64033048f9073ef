"""Reads the user's questions from JSONL, JSON or CSV."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reactune.core.conversations import question_key as question_key
from reactune.core.json_values import as_text, fingerprint
from reactune.core.trajectory import Trajectory
from reactune.store import sheets
from reactune.store.records import read_records
from reactune.store.text import suffix_of
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

_TASK_FIELDS = ("id", "question", "answer", "group", "gold")
_PATH_WITH_RANGE = re.compile(r"(?P<path>.+)#(?P<start>\d{0,9}):(?P<stop>\d{0,9})")


@dataclass(frozen=True)
class Task:
    """A question for the agent. Models see only `history` and `question`."""

    id: str
    question: str
    answer: str | None = None
    group: str | None = None
    """Tasks of one group are related, so they always stay on the same side of a split."""
    gold: Any = None
    """What a reference teacher needs to solve the task."""
    data: Json = field(default_factory=dict)
    """The record's other fields."""
    history: list[Json] = field(default_factory=list)
    """The chat messages before the question. Each `content` is a string."""

    @property
    def user_texts(self) -> list[str]:
        """Return all that the user has said: the turns in the history, and then the question."""
        earlier = [message["content"] for message in self.history if message["role"] == "user"]
        return [*earlier, self.question]


def read_tasks(path: str | Path) -> list[Task]:
    """Return the tasks of a JSONL, JSON or CSV file.

    `FILE#10:50` selects the tasks from the 11th to the 50th.
    """
    path, selection = _split_range(path)
    tasks: list[Task] = []
    line_of_id: dict[str, int] = {}
    for line, row in _read_rows(path):
        task = _make_task(row, f"{path}:{line}")
        if task.id in line_of_id:
            repeated = "id" if _text_field(row, "id") else "task"
            raise InputError(
                f"{path}:{line}: this repeats the {repeated} of line {line_of_id[task.id]}. "
                "Remove one, or give each its own id."
            )
        line_of_id[task.id] = line
        tasks.append(task)
    tasks = tasks[selection]
    if not tasks:
        raise InputError(
            f'{path} holds no tasks. Add lines like {{"question": "…", "answer": "…"}}.'
        )
    return tasks


def task_of(run: Trajectory) -> Task:
    """Return a task with the identity of a run: its last user turn, after the earlier ones."""
    *earlier, question = run.user_texts or [""]
    history = [{"role": "user", "content": text} for text in earlier]
    return Task(run.id, question, group=run.group, history=history)


def _split_range(path: str | Path) -> tuple[Path, slice]:
    match = _PATH_WITH_RANGE.fullmatch(str(path))
    if not match or Path(path).exists():
        return Path(path), slice(None)
    start = int(match["start"] or 0)
    stop = int(match["stop"]) if match["stop"] else None
    return Path(match["path"]), slice(start, stop)


def _make_task(row: Any, location: str) -> Task:
    question = row.get("question") if isinstance(row, dict) else None
    if not isinstance(question, str) or not question.strip():
        raise InputError(
            f'{location}: this task has no "question" text. Add one, or remove the line.'
        )
    data = {key: value for key, value in row.items() if key not in _TASK_FIELDS}
    return Task(
        id=_text_field(row, "id") or fingerprint([question.strip(), data]),
        question=question.strip(),
        answer=_text_field(row, "answer"),
        group=_text_field(row, "group"),
        gold=row.get("gold"),
        data=data,
    )


def _text_field(row: Json, key: str) -> str | None:
    if row.get(key) in (None, ""):
        return None
    return as_text(row[key])


def _read_rows(path: Path) -> Iterator[tuple[int, Any]]:
    if suffix_of(path) not in sheets.SUFFIXES:
        yield from read_records(path)
        return
    for entry in sheets.read_sheet(path, _TASK_FIELDS, ["question"]):
        if entry.problem:
            raise InputError(f"{path}:{entry.line}: {entry.problem}. Fix or remove that row.")
        yield entry.line, entry.value
