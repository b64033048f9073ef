"""Converts a batch of records to lines of JSON. This is the part of an import that workers do."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pydantic_core import PydanticSerializationError

from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Trajectory
from reactune.dialects.schemas import SchemaGuesser
from reactune.importers.conversion import convert_record
from reactune.importers.mapping import FieldPaths
from reactune.importers.rejects import Reject
from reactune.redaction import Redactor
from reactune.store.entries import Entry


@dataclass
class ConvertedBatch:
    """This holds what a worker sends back for one batch of records."""

    lines: list[str] = field(default_factory=list)
    """One line for each run: its agent key, a tab, and the run as JSON.

    The agent key names the guesser that will give the run its tools. It is empty if the run has
    tools already.
    """
    rejects: list[Reject] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    guessers: dict[str, SchemaGuesser] = field(default_factory=dict)
    """What the calls show about each agent's tools, by agent key."""
    paths_with_runs: set[Path] = field(default_factory=set)

    def add_run(self, run: Trajectory, path: Path, redactor: Redactor) -> None:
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
        self.lines.append(f"{agent_key}\t{line}\n")
        self.paths_with_runs.add(path)
        self.counts["trajectories"] += 1
        self.counts["calls"] += len(run.calls)
        self.counts["keys_redacted"] += redacted["key"]
        self.counts.update(count_status(run))


def convert_batch(
    batch: list[tuple[Path, Entry]], fields: FieldPaths, redactor: Redactor
) -> ConvertedBatch:
    """Convert records that hold whole runs. Each comes with the path that it was read from."""
    converted = ConvertedBatch()
    for path, entry in batch:
        result = convert_record(entry, path, fields)
        if isinstance(result, Reject):
            converted.rejects.append(result)
            continue
        for run in result:
            converted.add_run(run, path, redactor)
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
