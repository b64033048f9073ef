"""Joins a table of outcomes to the runs of a log."""

import re
from pathlib import Path
from typing import NamedTuple

from reactune.core.conversations import question_key
from reactune.core.trajectory import Outcome, Step, Trajectory, UserTurn
from reactune.dialects.messages import outcome_of
from reactune.importers.votes import apply_votes
from reactune.store.sheets import read_sheet
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

_OUTCOME_COLUMNS = (
    *("outcome", "success", "reward", "label", "correct", "passed", "score", "结果"),
    *("resolved", "is_correct", "verdict", "result", "是否成功"),
)
_ID_COLUMNS = (
    "id",
    "run_id",
    "trace_id",
    "session_id",
    "session",
    "response_id",
    "conversation_id",
    "编号",
)
_KEY_COLUMNS = (*_ID_COLUMNS, "task_id", "line", "question")
_ALL_COLUMNS = (*_KEY_COLUMNS, *_OUTCOME_COLUMNS, "trial", "file", "group")
_WHOLE_NUMBER = re.compile(r"(\d+)\.0")

_RunKey = tuple[str, ...]
"""How a row names its runs: the kind of key and then its values, such as `("id", "r7")`."""


class _Row(NamedTuple):
    line: int
    outcome: Outcome | None
    cells: Json


class OutcomeTable:
    """The table holds the rows of an outcomes file, and gives each to the runs that it names.

    A row names its runs by the first of these that it has: an id, `task_id`, `line` or `question`.
    The file is read at once, and a faulty row raises an `InputError`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[_RunKey, _Row] = {}
        self._matched: set[_RunKey] = set()
        for entry in read_sheet(path, _ALL_COLUMNS, _KEY_COLUMNS):
            location = f"{path}:{entry.line}"
            if entry.problem:
                raise InputError(f"{location}: {entry.problem}. Fix or remove that row.")
            key = _with_whole_numbers(_read_row_key(entry.value, location))
            outcome = _read_row_outcome(entry.value, location)
            earlier = self._rows.get(key)
            if earlier and earlier.outcome != outcome:
                raise InputError(
                    f"{location}: line {earlier.line} gives this run another outcome. Keep one."
                )
            self._rows[key] = _Row(entry.line, outcome, entry.value)

    def apply(self, run: Trajectory) -> None:
        """Give the run its row's outcome and group, and the row's question if it has none."""
        self._apply_votes(run)
        keys = map(_with_whole_numbers, _list_run_keys(run))
        key = next((key for key in keys if key in self._rows), None)
        if key is None:
            return
        self._matched.add(key)
        row = self._rows[key]
        run.outcome = row.outcome or run.outcome
        run.group = row.cells.get("group") or run.group
        first_turn = next((turn for turn in run.turns if isinstance(turn, UserTurn)), None)
        if first_turn and not first_turn.text:
            first_turn.text = row.cells.get("question", "")

    def _apply_votes(self, run: Trajectory) -> None:
        """Apply each row that names one of the run's replies as a vote on that reply."""
        votes: dict[int, Outcome] = {}
        for index, step in enumerate(run.steps):
            key = ("id", _response_id(step))
            row = self._rows.get(key)
            if row and key != ("id", run.origin.id):
                self._matched.add(key)
                run.group = row.cells.get("group") or run.group
                if row.outcome:
                    votes[index] = row.outcome
        apply_votes(run, votes)

    def list_unmatched_lines(self) -> list[int]:
        """Return the line numbers of the rows that have been applied to no run."""
        return [row.line for key, row in self._rows.items() if key not in self._matched]


def _with_whole_numbers(key: _RunKey) -> _RunKey:
    """pandas saves 7 as `7.0` if another cell of its column is empty."""
    return tuple(match[1] if (match := _WHOLE_NUMBER.fullmatch(part)) else part for part in key)


def _response_id(step: Step) -> str:
    return (step.exchange and step.exchange.response_id) or ""


def _list_run_keys(run: Trajectory) -> list[_RunKey]:
    """Return every key by which a row could name the run, the most specific first."""
    last_reply_ids = map(_response_id, run.steps[-1:])
    ids = [value for value in (run.origin.id, run.id, *last_reply_ids) if value]
    task_id, line = str(run.task_id), str(run.origin.line)
    return [
        *(("id", value) for value in ids),
        ("task_id", task_id, str(run.sample)),
        ("task_id", task_id, ""),
        ("line", line, run.origin.file or run.origin.name),
        ("line", line, ""),
        ("question", run.conversation_key),
    ]


def _read_row_key(cells: Json, location: str) -> _RunKey:
    for column in _ID_COLUMNS:
        if cells.get(column):
            return "id", cells[column]
    if cells.get("task_id"):
        return "task_id", cells["task_id"], cells.get("trial", "")
    if cells.get("line"):
        return "line", cells["line"], cells.get("file", "")
    if cells.get("question"):
        return "question", question_key(cells["question"])
    columns = ", ".join(_KEY_COLUMNS)
    raise InputError(f"{location}: this row names no run. Fill in one of: {columns}.")


def _read_row_outcome(cells: Json, location: str) -> Outcome | None:
    """Return the row's outcome, or None if it has none. A file may give only questions."""
    column = next((name for name in _OUTCOME_COLUMNS if name in cells), None)
    if column is None:
        if "question" not in cells and len(cells) > 1:
            columns = ", ".join(_OUTCOME_COLUMNS)
            raise InputError(f"{location}: no column holds the outcome. Name one of {columns}.")
        return None
    label = cells[column]
    if not label:
        return None
    outcome = outcome_of(label)
    if outcome == "unverified" and label.lower() != "unverified":
        raise InputError(
            f"{location}: {label!r} is no outcome. Write success or failure, 1 or 0, or nothing."
        )
    return outcome
