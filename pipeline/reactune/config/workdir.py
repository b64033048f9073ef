"""Where each stage's output lives in a work folder."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The command line imports this module before it needs any settings.
    from reactune.config.schema import Config


class Workdir:
    def __init__(self, config: "Config", path: str | Path | None = None) -> None:
        self._config = config
        self.path = Path(path) if path else Path("runs") / config.name
        self.collected = self.path / "collected.jsonl"
        """Every run ever collected here, under any settings."""
        self.traffic = self.path / "traffic"
        self.imported = self.path / "imported.jsonl"
        self.runs = self.path / "runs.jsonl"
        """The runs of the current settings, in task order."""
        self.curated = self.path / "curated.jsonl"
        self.examples = self.path / "examples.jsonl"
        self.model = self.path / "model"
        self.evaluation = self.path / "eval" / "arms.json"
        self.report = self.path / "report.json"
        self.attempts = self.path / "attempts.jsonl"
        """In a round: the student's own runs of training tasks."""
        self.jobs = self.path / "jobs"
        self.cache = self.path / "cache.sqlite"
        self.rounds = self.path / "rounds"
        self.releases = self.path / "releases"

    def round(self, number: int) -> "Workdir":
        """A round of `improve` has the same stages."""
        return Workdir(self._config, self.rounds / str(number))

    def last(self, name: str) -> Path:
        """An arm's runs in the last evaluation."""
        return self.path / "eval" / "last" / f"{name}.jsonl"

    def arm(self, name: str) -> Path:
        return self.path / "eval" / f"{name}.jsonl"

    def log(self, name: str) -> Path:
        return self.path / "logs" / f"{name}.log"
