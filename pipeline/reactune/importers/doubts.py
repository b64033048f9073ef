"""Gathers the signs of a misread that show only in a whole log, and words them for the user."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Trajectory
from reactune.importers.misreads import find_result_without_call
from reactune.importers.outcome_fields import FoundOutcome

_MAX_PATHS = 1000
_MAX_NAMED_PATHS = 3


def score_key(path: str) -> str:
    """Return a name for a field's path that is safe in a line of the scratch file."""
    return fingerprint(path) if path else ""


@dataclass
class Doubts:
    """What the runs so far show about how well their log was understood."""

    unread_fields: Counter[str] = field(default_factory=Counter)
    """How many unverified runs have each field that may hold their outcome."""
    scales: set[str] = field(default_factory=set)
    """The scores that go above 1. On such a scale, 1 is no success."""
    trace_scores: set[str] = field(default_factory=set)
    """The names of the scores that traces carry."""
    files_with_tools: set[Path] = field(default_factory=set)
    files_with_calls: set[Path] = field(default_factory=set)
    results_without_calls: dict[Path, str] = field(default_factory=dict)
    """The first such fault of each file, as a message."""

    def add(self, run: Trajectory, file: Path, found: FoundOutcome) -> None:
        """Take note of one run."""
        if run.outcome == "unverified":
            self.unread_fields.update(found.unread_paths)
        self.scales.update(found.scale_paths)
        if run.tools:
            self.files_with_tools.add(file)
        if run.calls:
            self.files_with_calls.add(file)
        elif run.origin.kind == "import" and (fault := find_result_without_call(run)):
            self.results_without_calls.setdefault(file, f"{file}:{run.origin.line}: {fault}.")

    def merge(self, other: "Doubts") -> None:
        """Add what a worker has noted."""
        if len(self.unread_fields) < _MAX_PATHS:
            self.unread_fields += other.unread_fields
        self.scales |= other.scales
        self.files_with_tools |= other.files_with_tools
        self.files_with_calls |= other.files_with_calls
        self.results_without_calls = other.results_without_calls | self.results_without_calls

    def find_misread(self) -> str | None:
        """Return why the import must be refused, if it has results and not one call."""
        if self.files_with_calls:
            return None
        return next(iter(self.results_without_calls.values()), None)

    def warnings(self, has_outcomes_file: bool, score_name: str | None) -> Iterator[str]:
        """Yield a sentence for each doubt, with the option that settles it."""
        paths = [path for path, _ in self.unread_fields.most_common(_MAX_NAMED_PATHS)]
        if paths and not has_outcomes_file:
            fix = f"If {paths[0]} holds it, add: --set logs.fields.outcome={paths[0]}"
            if paths[0] in self.scales:
                fix = "A score above 1 has no clear pass mark, so give a file with --outcomes."
            yield f"No outcome was read from {' or '.join(paths)}, so runs are unverified. {fix}"
        if self.trace_scores and score_name not in self.trace_scores and not has_outcomes_file:
            names = sorted(self.trace_scores)[:_MAX_NAMED_PATHS]
            yield (
                f"No outcome was read from the traces' score {' or '.join(names)}. "
                f"If {names[0]} holds it, add: --set logs.score={names[0]}"
            )
        if self.files_with_tools and not self.files_with_calls:
            yield (
                f"{min(self.files_with_tools)} lists tools, but no call was read. If its replies "
                "are calls, add: --set logs.text_calls=always"
            )
