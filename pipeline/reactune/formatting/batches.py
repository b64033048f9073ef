"""Turns one batch of stored runs into lines of examples. This runs in a worker process."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from reactune.config.data import RECORDED, FormatSettings
from reactune.core.json_values import dump, fingerprint
from reactune.core.trajectory import ToolSpec, Trajectory
from reactune.dialects import UnrepresentableError, get_dialect
from reactune.dialects.conversation import preamble
from reactune.formatting.rows import to_row
from reactune.prompts.clients import Client
from reactune.prompts.matching import Match
from reactune.prompts.recorded import recorded_rows
from reactune.prompts.student_view import UNKNOWN_CALL_TYPE, StudentView
from reactune.prompts.translation import terse_thoughts, to_terse
from reactune.prompts.unused_fields import without_unused_fields
from reactune.redaction import Redactor
from reactune.store.entries import Entry
from reactune.store.trajectories import decode_run
from reactune_serve.base.json_values import Json

BRANCH = "#"
"""In a run's id, this separates the id of an attempt from the name of one of its branches."""

Rewrite = Callable[[Json], Iterable[Json]]
"""A function that turns one of our rows into the rows of another trainer."""

_MatchedRow = tuple[Json, Match | None]


@dataclass
class FormatResult:
    """The lines that formatting wrote for some runs, with their counts."""

    lines: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    rows_by_call_type: Counter[str] = field(default_factory=Counter)
    choices: set[tuple[str, str, str]] = field(default_factory=set)
    """The call type, the slot and the value of each choice that a row has."""

    def add_match(self, match: Match) -> None:
        """Count one row of a call type."""
        prompt = match.prompt
        self.rows_by_call_type[prompt.name] += 1
        for name, value in match.slots.items():
            if prompt.slots[name].kind == "choice":
                self.choices.add((prompt.name, name, value))


@dataclass
class Formatter:
    """Redacts runs and writes them as rows. Call it with a batch of entries from `path`."""

    path: Path
    dialect: str
    settings: FormatSettings
    view: StudentView
    redactor: Redactor
    rewrite: Rewrite | None = None
    _last_prompt: tuple[str, list[ToolSpec]] | None = None
    _last_opening: _MatchedRow = ({}, None)

    def __call__(self, batch: list[Entry]) -> FormatResult:
        result = FormatResult()
        for entry in batch:
            run = decode_run(entry, self.path)
            self.redactor.redact_remaining(run)
            try:
                self._add_run(result, run)
            except UnrepresentableError as reason:
                result.dropped[str(reason)] += 1
        return result

    def rows(self, run: Trajectory) -> list[_MatchedRow]:
        """Return a run's rows, each with its call type if that is known."""
        if self.dialect == RECORDED:
            if not any(step.exchange for step in run.steps):
                raise UnrepresentableError("not_recorded")
            rows = recorded_rows(run, self.view)
        else:
            rows = [self._own_row(run)]
        group = run.group or fingerprint(run.conversation_key)
        # The branches of one attempt get the same id. Training then puts them in one batch, where
        # they share their common start.
        attempt_id = run.id.partition(BRANCH)[0]
        header = {"version": 1, "id": attempt_id, "group": group}
        return [(header | row, match) for row, match in rows]

    def _own_row(self, run: Trajectory) -> _MatchedRow:
        dialect = get_dialect(self.dialect)
        # Neighbouring runs usually have the same prompt, so it is only built when it changes.
        if (run.instructions, run.tools) != self._last_prompt:
            self._last_prompt = (run.instructions, run.tools)
            self._last_opening = self.view.own_opening(preamble(dialect, *self._last_prompt))
        opening, match = self._last_opening
        if self.view.absorbs and not match:
            raise UnrepresentableError(UNKNOWN_CALL_TYPE)
        row = to_row(run, dialect, self.settings, opening)
        if match:
            row["messages"] = without_unused_fields(row["messages"], match.prompt.unused_fields)
        if match and match.prompt.terse:
            row["messages"] = to_terse(row["messages"], Client(dialect, run.tools))
            row["thoughts"] = list(terse_thoughts(row["messages"]))
        return row, match

    def _add_run(self, result: FormatResult, run: Trajectory) -> None:
        matched_rows = self.rows(run)
        examples = rows = [row for row, _ in matched_rows]
        if self.rewrite:
            examples = [example for row in rows for example in self.rewrite(row)]
        result.lines += [dump(example) + "\n" for example in examples]
        weights = [
            message["weight"] for row in rows for message in row["messages"] if "weight" in message
        ]
        masked_steps = weights.count(0)
        if self.dialect == RECORDED:
            # A step can be context in several rows, so the rows would count it more than once.
            masked_steps = len(run.steps) - sum(weights)
        result.counts.update(examples=len(examples), steps=sum(weights), masked_steps=masked_steps)
        for _, match in matched_rows:
            if match:
                result.add_match(match)
