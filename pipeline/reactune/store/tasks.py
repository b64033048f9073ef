"""Reads the user's questions from JSONL, JSON or CSV."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reactune.core.conversations import is_small_talk
from reactune.core.json_values import as_text, fingerprint
from reactune.core.trajectory import Trajectory, UserTurn
from reactune.store import sheets
from reactune.store.records import read_records
from reactune.store.task_history import history_turns, read_history
from reactune.store.text import suffix_of
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

_TASK_FIELDS = ("id", "question", "answer", "group", "gold")
_COLUMNS = (*_TASK_FIELDS, "history")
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
    """The chat messages before the question. They are context, and are never trained on."""

    @property
    def user_texts(self) -> list[str]:
        """Return all that the user has said: the turns in the history, and then the question."""
        earlier = [turn.text for turn in self.first_turn().history if turn.kind == "user"]
        return [*earlier, self.question]

    @property
    def inputs(self) -> list[object]:
        """Return what shapes a run of this task, to be hashed into the run's id."""
        if self.history:
            return [self.id, self.question, self.data, self.history]
        return [self.id, self.question, self.data]

    def first_turn(self) -> UserTurn:
        """Return the turn with which a run of this task starts: the question, with its history."""
        return UserTurn(text=self.question, history=history_turns(self.history, f"task {self.id}"))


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
    """Return a task with the identity of a run: its last real question, after the earlier ones."""
    texts = [text for text in run.user_texts if text.strip()] or [""]
    questions = (index for index, text in enumerate(texts) if not is_small_talk(text))
    last = max(questions, default=len(texts) - 1)
    history = [{"role": "user", "content": text} for text in texts[:last]]
    return Task(run.id, texts[last], group=run.group, history=history)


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
    history: list[Json] = []
    identity: list[object] = [question.strip(), data]
    if data.get("history") not in (None, "", []):
        history = read_history(data.pop("history"), location)
        identity.append(history)
    return Task(
        id=_text_field(row, "id") or fingerprint(identity),
        question=question.strip(),
        answer=_text_field(row, "answer"),
        group=_text_field(row, "group"),
        gold=row.get("gold"),
        data=data,
        history=history,
    )


def _text_field(row: Json, key: str) -> str | None:
    if row.get(key) in (None, ""):
        return None
    return as_text(row[key])


def _read_rows(path: Path) -> Iterator[tuple[int, Any]]:
    if suffix_of(path) not in sheets.SUFFIXES:
        yield from read_records(path)
        return
    for entry in sheets.read_sheet(path, _COLUMNS, ["question"]):
        if entry.problem:
            raise InputError(f"{path}:{entry.line}: {entry.problem}. Fix or remove that row.")
        yield entry.line, entry.value
