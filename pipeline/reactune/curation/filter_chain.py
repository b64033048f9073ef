"""The part of curation that looks at one run at a time, and so can run in any process."""

import traceback
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from reactune.agent.environment import load_function
from reactune.config.schema import Config
from reactune.core.json_values import dump
from reactune.core.trajectory import ToolSpec, Trajectory
from reactune.curation.filters import Filter, built_in
from reactune.curation.filters.leaks import HeldOut
from reactune.curation.signatures import RunSignature, card_of
from reactune.redaction import Redactor
from reactune.store.entries import Entry
from reactune.store.trajectories import decode_run
from reactune_serve.base.errors import InputError


@dataclass
class Sifted:
    lines: list[str] = field(default_factory=list)
    """Each run's id as JSON, a tab, and the run."""
    verdicts: list[RunSignature | tuple[int, str]] = field(default_factory=list)
    """For a dropped run, the place of the filter and its reason."""
    redacted: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class FilterChain:
    path: Path
    config: Config
    held_out: HeldOut
    tools: Sequence[ToolSpec] | None
    own: Sequence[Filter]
    redactor: Redactor

    def __call__(self, batch: list[Entry]) -> Sifted:
        settings, source = self.config.curate, self.config.source("curate.filters")
        own = [*(load_function(name, source) for name in settings.filters), *self.own]
        checks, sifted = built_in(settings, self.held_out, self.tools), Sifted()
        for entry in batch:
            run = decode_run(entry, self.path)
            place = f"{self.path}:{entry.line}"
            sifted.verdicts.append(self._reason(run, checks, own, place) or card_of(run))
            line = self.redactor.line(run, sifted.redacted, final=True)
            sifted.lines.append(f"{dump(run.id)}\t{line}\n")
        return sifted

    def _reason(
        self, run: Trajectory, checks: list[Filter], own: list[Filter], place: str
    ) -> tuple[int, str] | None:
        steps = run.steps
        fresh = [step for step in steps if not step.masked]
        # With nothing after it, a bad step shows no recovery, and the run did not end well.
        last = [step for step in fresh[-1:] if step is steps[-1]]
        fatal = fresh if self.config.curate.bad_steps == "drop" else last
        for rank, check in enumerate([*checks, *own]):
            reason = check(run) if rank < len(checks) else _ask(check, run, place)
            for step in fatal:
                reason = reason or step.masked
            if reason:
                return rank, reason
        if all(step.masked for step in run.steps):
            return len(checks) + len(own), "no_target"
        return None


def _ask(check: Filter, run: Trajectory, place: str) -> str | None:
    name = getattr(check, "__name__", "of yours")
    try:
        reason: object = check(run)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[:2][-1]
        raise InputError(
            f"{frame.filename}:{frame.lineno}: the filter {name} failed on {place} "
            f"({type(error).__name__}: {error}). Fix the filter."
        ) from None
    if reason is not None and not isinstance(reason, str):
        raise InputError(
            f"The filter {name} returned {reason!r}. Return a reason as text, or None."
        )
    return reason
