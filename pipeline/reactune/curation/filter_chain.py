"""Applies the filters to a batch of runs, and redacts the runs.

This part of curation looks at one run at a time, so it can run in any worker process.
"""

import traceback
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from reactune.agent.environment import load_function
from reactune.config.data import CurateSettings
from reactune.config.schema import SettingSource
from reactune.core.json_values import dump
from reactune.core.trajectory import Step, ToolSpec, Trajectory
from reactune.curation.filters import Filter, enabled_filters
from reactune.curation.filters.basics import keep_up_voted_part
from reactune.curation.filters.leaks import HeldOut
from reactune.curation.habits import LUCKY_HABIT, Start, start_of
from reactune.curation.signatures import RunSignature, signature_of
from reactune.redaction import Redactor
from reactune.store.entries import Entry
from reactune.store.trajectories import decode_run
from reactune_serve.base.errors import InputError


class Rejection(NamedTuple):
    """Why a run was dropped."""

    reason: str
    rank: int
    """The position in the chain of the filter that gave the reason. It orders the funnel."""


@dataclass
class FilteredBatch:
    """The result of filtering a batch. Each list has one item for each run, in order."""

    lines: list[str] = field(default_factory=list)
    """The run's id as JSON, a tab, and the redacted run."""
    results: list[RunSignature | Rejection] = field(default_factory=list)
    """The signature of a run that passed, or else why it was dropped."""
    starts: list[Start | None] = field(default_factory=list)
    """How the run began, if that is evidence of the teacher's habits."""
    warnings: list[list[str]] = field(default_factory=list)
    """The filters that found something in the run, and only warn."""
    redactions: Counter[str] = field(default_factory=Counter)
    """How many values of each kind were replaced."""


@dataclass(frozen=True)
class FilterChain:
    """The built-in filters and then the user's, as one function that can be sent to a worker."""

    path: Path
    """The file that the runs come from, for error messages."""
    settings: CurateSettings
    filters_source: SettingSource
    """Where `curate.filters` was set. Its relative paths start there."""
    extra_filters: Sequence[Filter]
    """The filters that the user passed from Python."""
    held_out: HeldOut
    current_tools: Sequence[ToolSpec] | None
    redactor: Redactor

    def __call__(self, entries: list[Entry]) -> FilteredBatch:
        """Filter and redact each run. A dropped run is redacted too, for the rejects file."""
        user_filters = [load_function(name, self.filters_source) for name in self.settings.filters]
        user_filters += self.extra_filters
        built_ins = enabled_filters(self.settings, self.held_out, self.current_tools)
        batch = FilteredBatch()
        for entry in entries:
            run = decode_run(entry, self.path)
            batch.starts.append(self._start_of(run))
            rejection = self._apply(run, built_ins, user_filters, f"{self.path}:{entry.line}")
            if rejection is None:
                batch.results.append(signature_of(run))
            else:
                batch.results.append(rejection)
            batch.warnings.append([name for name in self.settings.warn if name in run.warnings])
            line = self.redactor.redact_to_line(run, batch.redactions, final=True)
            batch.lines.append(f"{dump(run.id)}\t{line}\n")
        return batch

    def _start_of(self, run: Trajectory) -> Start | None:
        if LUCKY_HABIT in self.settings.skip or self.held_out.overlap(run):
            return None
        return start_of(run)

    def _apply(
        self, run: Trajectory, built_ins: list[Filter], user_filters: list[Filter], location: str
    ) -> Rejection | None:
        """Apply the filters in order until one drops the run. Return None if none does."""
        keep_up_voted_part(run, self.settings.keep_unverified)
        targets = [step for step in run.steps if not step.masked]
        required_steps = self._required_steps(run)
        filters = [*built_ins, *user_filters]
        for rank, run_filter in enumerate(filters):
            if rank < len(built_ins):
                reason = run_filter(run)
            else:
                reason = _apply_user_filter(run_filter, run, location)
            if reason:
                return Rejection(reason, rank)
            for step in required_steps:
                if step.masked:
                    return Rejection(step.masked, rank)
            if targets and all(step.masked for step in targets):
                return Rejection(str(targets[-1].masked), rank)
        if all(step.masked for step in run.steps):
            return Rejection("no_target", len(filters))
        return None

    def _required_steps(self, run: Trajectory) -> list[Step]:
        """Return the steps whose masking by a filter drops the whole run.

        With `mask`, that is the last step, because no recovery follows it. A step that was masked
        before curation is never one.
        """
        steps = run.steps
        if self.settings.bad_steps == "cut":
            return []
        if self.settings.bad_steps == "mask":
            steps = steps[-1:]
        return [step for step in steps if not step.masked]


def _apply_user_filter(run_filter: Filter, run: Trajectory, location: str) -> str | None:
    """Call a user's filter, and turn a fault in it into an error that names its file and line."""
    name = getattr(run_filter, "__name__", "of yours")
    try:
        reason: object = run_filter(run)
    except Exception as error:
        # The first frame is this function. The second, if there is one, is the filter.
        frame = traceback.extract_tb(error.__traceback__)[:2][-1]
        raise InputError(
            f"{frame.filename}:{frame.lineno}: the filter {name} failed on {location} "
            f"({type(error).__name__}: {error}). Fix the filter."
        ) from None
    if reason is not None and not isinstance(reason, str):
        raise InputError(
            f"The filter {name} returned {reason!r}. Return a reason as text, or None."
        )
    return reason
