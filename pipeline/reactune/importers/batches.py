"""The part of an import that runs in a worker: records in, stored lines out."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pydantic_core import PydanticSerializationError

from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Trajectory
from reactune.dialects.schemas import SchemaGuesser
from reactune.importers.conversion import convert
from reactune.importers.mapping import Fields
from reactune.importers.rejects import Reject
from reactune.redaction import Redactor
from reactune.store.entries import Entry


@dataclass
class Converted:
    lines: list[str] = field(default_factory=list)
    """The guesser that will give a run its tools, if it has none, then a tab and the run."""
    rejects: list[Reject] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    guessers: dict[str, SchemaGuesser] = field(default_factory=dict)
    readable: set[Path] = field(default_factory=set)

    def add(self, run: Trajectory, path: Path, redactor: Redactor) -> None:
        redacted = Counter[str]()
        try:
            line = redactor.line(run, redacted, final=False)
        except PydanticSerializationError:
            cause = "a string holds half of a surrogate pair"
            self.rejects.append(Reject(str(path), run.origin.line or 1, cause))
            return
        # The runs of one folder and dialect are taken for one agent's, and share their tools.
        guesser = "" if run.tools else f"{_folder_name(path)}{run.origin.dialect}"
        if guesser:
            self.guessers.setdefault(guesser, SchemaGuesser()).add(run.calls)
        self.lines.append(f"{guesser}\t{line}\n")
        self.readable.add(path)
        counts = self.counts
        counts["trajectories"] += 1
        counts["calls"] += len(run.calls)
        counts["keys_redacted"] += redacted["key"]
        tally(run, counts)


def tally(run: Trajectory, counts: Counter[str], sign: int = 1) -> None:
    """The counts that a joined outcome may change."""
    counts["successful"] += sign * (run.outcome == "success")
    counts["ambiguous"] += sign * bool(run.ambiguous)
    counts["no_question"] += sign * (not run.question.strip())


@lru_cache(maxsize=64)
def _folder_name(path: Path) -> str:
    return fingerprint(str(path.parent))


def convert_batch(batch: list[tuple[Path, Entry]], fields: Fields, redactor: Redactor) -> Converted:
    converted = Converted()
    for path, entry in batch:
        result = convert(entry, path, fields)
        if isinstance(result, Reject):
            converted.rejects.append(result)
        else:
            for run in result:
                converted.add(run, path, redactor)
    return converted
