"""Reads the user's questions from JSONL, JSON, CSV or a workbook."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from reactune.core.conversations import is_small_talk
from reactune.core.json_values import as_text, fingerprint
from reactune.core.trajectory import Trajectory, UserTurn
from reactune.store import sheets
from reactune.store.records import read_bounded_records
from reactune.store.task_history import history_turns, read_history
from reactune.store.text import MAX_TEXT_LENGTH, suffix_of
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

TaskField = Literal["id", "question", "answer", "group", "gold", "history"]

_OTHER_NAMES: dict[TaskField, tuple[str, ...]] = {
    "question": ("query", "input", "prompt", "instruction", "user_input", "问题", "提问"),
    "answer": (
        *("expected", "expected_answer", "expected_output", "output", "reference", "ground_truth"),
        *("答案", "标准答案", "参考答案"),
    ),
    "id": ("task_id", "编号"),
}
_NAME_IT = "name the question's column, as in: --set tasks.fields.question=NAME"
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


def read_tasks(path: str | Path, fields: Mapping[TaskField, str] | None = None) -> list[Task]:
    """Return the tasks of a JSONL, JSON or CSV file, or of a workbook.

    `FILE#10:50` selects the tasks from the 11th to the 50th. `fields` gives the file's own name for
    some of a task's fields, as `tasks.fields` does.
    """
    path, selection = _split_range(path)
    tasks: list[Task] = []
    line_of_id: dict[str, int] = {}
    for line, own_row in _read_rows(path, fields or {}):
        row = _with_usual_names(own_row, fields or {}, f"{path}:{line}")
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
    if isinstance(row, dict) and row and "question" not in row:
        raise InputError(
            f'{location}: this task has no "question" text, only {", ".join(list(row)[:8])}. '
            f"Add one, or {_NAME_IT}"
        )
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


def _read_rows(path: Path, fields: Mapping[TaskField, str]) -> Iterator[tuple[int, Any]]:
    if suffix_of(path) not in sheets.SUFFIXES:
        yield from read_bounded_records(path, MAX_TEXT_LENGTH)
        return
    questions = ["question", fields.get("question", "question")]
    try:
        rows = list(sheets.read_sheet(path, [*_COLUMNS, *fields.values()], questions))
    except sheets.NoHeaderError:
        try:
            rows = list(sheets.read_sheet(path, _COLUMNS, _OTHER_NAMES["question"]))
        except sheets.NoHeaderError:
            raise InputError(
                f"{path}:1: no column is named {questions[-1]}. Add a header row, or {_NAME_IT}"
            ) from None
    for entry in rows:
        if entry.problem:
            raise InputError(f"{path}:{entry.line}: {entry.problem}. Fix or remove that row.")
        yield entry.line, entry.value


def _with_usual_names(row: Any, fields: Mapping[TaskField, str], location: str) -> Any:
    """Rename the fields that `tasks.fields` names. With no `question`, try the usual others."""
    if not isinstance(row, dict):
        return row
    row = dict(row)
    for usual, own in fields.items():
        if own in row:
            row[usual] = row.pop(own)
    if "question" in row:
        return row
    for usual, names in _OTHER_NAMES.items():
        keys = [key for key in row if key.lower().replace(" ", "_") in (usual, *names)]
        if usual in row or not keys:
            continue
        if len(keys) > 1:
            raise InputError(
                f"{location}: {' and '.join(keys)} may each be the {usual}. Say which, as in: "
                f"--set tasks.fields.{usual}={keys[0]}"
            )
        row[usual] = row.pop(keys[0])
    return row
