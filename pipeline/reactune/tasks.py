"""The user's questions, from JSONL, JSON or CSV."""

import csv
import io
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reactune.dialects.base import as_text
from reactune.store.manifest import fingerprint
from reactune.store.records import read_records
from reactune.store.text import read_text
from reactune.trajectory import Json
from reactune_serve.errors import InputError

_KNOWN = ("id", "question", "answer", "group", "gold")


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
    path = Path(path)
    rows = _csv_rows(path) if path.suffix.lower() in (".csv", ".tsv") else read_records(path)
    tasks: list[Task] = []
    lines: dict[str, int] = {}
    for line, row in rows:
        task = _task(row, f"{path}:{line}")
        if task.id in lines:
            what = "id" if row.get("id") not in (None, "") else "task"
            raise InputError(
                f"{path}:{line}: this repeats the {what} of line {lines[task.id]}. "
                "Remove one, or give each its own id."
            )
        lines[task.id] = line
        tasks.append(task)
    if not tasks:
        raise InputError(
            f'{path} holds no tasks. Add lines like {{"question": "…", "answer": "…"}}.'
        )
    return tasks


def question_key(question: str) -> str:
    """Equal for questions that differ only in case, width, spacing or closing punctuation."""
    folded = unicodedata.normalize("NFKC", question).casefold().strip().removeprefix("question:")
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


def _csv_rows(path: Path) -> Iterator[tuple[int, Json]]:
    text = read_text(path)
    delimiter, header_line = _find_header(text, path)
    body = io.StringIO(text.split("\n", header_line - 1)[-1])
    reader = csv.reader(body, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = header_line
    try:
        cells = [name.strip() for name in next(reader)]
        names = [name.lower() if name.lower() in _KNOWN else name for name in cells]
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise InputError(f"{path}:{line}: two columns are named {twice[0]}. Rename one.")
        line = header_line + reader.line_num
        for row in reader:
            row = [cell.strip() for cell in row]
            if any(row[len(names) :]):
                raise InputError(
                    f"{path}:{line}: this row has more cells than the header. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            if any(row) and row != cells:
                yield line, {name: cell for name, cell in zip(names, row, strict=False) if name}
            line = header_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}:{line}: this is not valid CSV ({error}). Check its quotes."
        ) from None


def _find_header(text: str, path: Path) -> tuple[str, int]:
    for number, line in enumerate(text.split("\n", 20)[:20], start=1):
        for delimiter in ",;\t|":
            if "question" in (cell.strip(' "').lower() for cell in line.split(delimiter)):
                return delimiter, number
    raise InputError(
        f"{path}:1: no column is named question. Add a header such as: question,answer"
    )
