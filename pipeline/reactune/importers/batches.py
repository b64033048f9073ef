"""Converts a batch of records to lines of JSON. This is the part of an import that workers do."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pydantic_core import PydanticSerializationError

from reactune.config.data import LogSettings
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Trajectory
from reactune.dialects.schemas import SchemaGuesser
from reactune.importers.conversion import convert_record
from reactune.importers.doubts import Doubts, score_key
from reactune.importers.outcome_fields import FoundOutcome
from reactune.importers.rebuilding.rebuild import PackedRun
from reactune.importers.rejects import Reject
from reactune.redaction import Redactor
from reactune.store.entries import Entry

_NOT_FOUND = FoundOutcome()


@dataclass
class ConvertedBatch:
    """This holds what a worker sends back for one batch of records."""

    lines: list[str] = field(default_factory=list)
    """One line for each run: its agent key, its score key and the run as JSON, between tabs.

    The agent key names the guesser that will give the run its tools. It is empty if the run has
    tools already. The score key names the field that gave the outcome, if that is a score.
    """
    rejects: list[Reject] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    guessers: dict[str, SchemaGuesser] = field(default_factory=dict)
    """What the calls show about each agent's tools, by agent key."""
    paths_with_runs: set[Path] = field(default_factory=set)
    doubts: Doubts = field(default_factory=Doubts)

    def add_run(
        self, run: Trajectory, path: Path, redactor: Redactor, found: FoundOutcome = _NOT_FOUND
    ) -> None:
        """Redact, serialise and count a run from `path`, or reject it if it cannot be stored."""
        redacted = Counter[str]()
        try:
            line = redactor.redact_to_line(run, redacted, final=False)
        except PydanticSerializationError:
            cause = "a string holds half of a surrogate pair"
            self.rejects.append(Reject(str(path), run.origin.line or 1, cause))
            return
        agent_key = ""
        if not run.tools:
            # The runs of one folder and dialect are taken for one agent's, and share their tools.
            agent_key = f"{_fingerprint_folder(path)}{run.origin.dialect}"
            self.guessers.setdefault(agent_key, SchemaGuesser()).add(run.calls)
        self.lines.append(f"{agent_key}\t{score_key(found.score_path)}\t{line}\n")
        self.doubts.add(run, path, found)
        self.paths_with_runs.add(path)
        self.counts["trajectories"] += 1
        self.counts["calls"] += len(run.calls)
        self.counts["keys_redacted"] += redacted["key"]
        self.counts.update(count_status(run))


def convert_batch(
    batch: list[tuple[Path, Entry]], settings: LogSettings, redactor: Redactor
) -> ConvertedBatch:
    """Convert records that hold whole runs. Each comes with the path that it was read from."""
    converted = ConvertedBatch()
    for path, entry in batch:
        for result in convert_record(entry, path, settings):
            if isinstance(result, Reject):
                converted.rejects.append(result)
            else:
                converted.add_run(result.run, path, redactor, result.found)
    return converted


def build_batch(
    batch: list[PackedRun | Reject], paths: list[Path], redactor: Redactor
) -> ConvertedBatch:
    """Build runs of a recording, which was read from `paths`."""
    converted = ConvertedBatch()
    for item in batch:
        result = item if isinstance(item, Reject) else item.build()
        if isinstance(result, Reject):
            converted.rejects.append(result)
        else:
            converted.add_run(result, paths[0], redactor)
            converted.paths_with_runs.update(paths)
    return converted


def count_status(run: Trajectory) -> dict[str, int]:
    """Return the run's share, 0 or 1, of the counts that the outcomes file may change."""
    return {
        "successful": int(run.outcome == "success"),
        "ambiguous": int(bool(run.ambiguous)),
        "no_question": int(not run.question.strip()),
    }


@lru_cache(maxsize=64)
def _fingerprint_folder(file: Path) -> str:
    return fingerprint(str(file.parent))
