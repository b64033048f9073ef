"""Joins a CSV of outcomes to the runs of a log."""

from pathlib import Path

from reactune.core.trajectory import Trajectory, UserTurn
from reactune.dialects.messages import outcome_of
from reactune.store.sheets import read_sheet
from reactune.store.tasks import question_key
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

_LABELS = ("outcome", "success", "reward", "label", "correct", "passed", "score", "结果")
_IDS = ("id", "run_id", "trace_id", "session_id", "session", "response_id")
_KEYS = (*_IDS, "task_id", "line", "question")

Key = tuple[str, ...]


class Outcomes:
    """A row finds its runs by the first that it has of an id, `task_id`, `line` and `question`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[Key, tuple[int, Json]] = {}
        self._used: set[Key] = set()
        for entry in read_sheet(path, (*_KEYS, *_LABELS, "trial", "file", "group"), _KEYS):
            place, row = f"{path}:{entry.line}", entry.value
            if entry.problem:
                raise InputError(f"{place}: {entry.problem}. Fix or remove that row.")
            key, label = _key(row, place), _label(row, place)
            if key in self._rows and self._rows[key][1]["outcome"] != label:
                raise InputError(f"{place}: line {self._rows[key][0]} says otherwise. Keep one.")
            self._rows[key] = entry.line, row | {"outcome": label}

    def apply(self, run: Trajectory) -> None:
        replies = [step.exchange.response_id for step in run.steps if step.exchange]
        task, line = str(run.task_id), str(run.origin.line)
        keys: list[Key] = [("id", name) for name in (run.origin.id, run.id, *replies) if name]
        keys += [("task_id", task, str(run.sample)), ("task_id", task, "")]
        keys += [("line", line, run.origin.file or run.origin.name), ("line", line, "")]
        keys.append(("question", question_key(run.question)))
        if key := next((key for key in keys if key in self._rows), None):
            self._used.add(key)
            row = self._rows[key][1]
            run.outcome, run.group = row["outcome"] or run.outcome, row.get("group") or run.group
            asked = next((turn for turn in run.turns if isinstance(turn, UserTurn)), None)
            if asked and not asked.text:
                asked.text = row.get("question", "")

    def unmatched(self) -> list[int]:
        """The lines of the rows that no run has taken."""
        return [line for key, (line, _) in self._rows.items() if key not in self._used]


def _key(row: Json, place: str) -> Key:
    name = next((name for name in _KEYS if row.get(name)), None)
    if name is None:
        raise InputError(f"{place}: this row names no run. Fill in one of: {', '.join(_KEYS)}.")
    if name in _IDS:
        return "id", row[name]
    if name == "question":
        return name, question_key(row[name])
    return name, row[name], row.get("trial" if name == "task_id" else "file", "")


def _label(row: Json, place: str) -> str | None:
    name = next((name for name in _LABELS if name in row), None)
    if name is None and "question" not in row and len(row) > 1:
        raise InputError(f"{place}: no column holds the outcome. Name one of {', '.join(_LABELS)}.")
    if name is None or not row[name]:
        return None
    outcome = outcome_of(row[name])
    if outcome == "unverified" and row[name].lower() != outcome:
        raise InputError(
            f"{place}: {row[name]!r} is no outcome. Write success or failure, 1 or 0, or nothing."
        )
    return outcome
