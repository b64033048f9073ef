"""The layout of a work folder: where each stage writes its output."""

from pathlib import Path

from reactune.config.schema import Config


class Workdir:
    """The paths inside a work folder, which is `runs/NAME` unless `path` is given.

    This class only names the paths. It creates nothing.
    """

    def __init__(self, config: Config, path: str | Path | None = None) -> None:
        self._config = config
        self.path = Path(path) if path else Path("runs") / config.name
        self.collected = self.path / "collected.jsonl"
        """Every run that was ever collected here, under any settings."""
        self.traffic = self.path / "traffic"
        """The folder that the gateway records to by default."""
        self.recording = config.gateway.record or self.traffic
        """The folder that the gateway records to under this config."""
        self.imported = self.path / "imported.jsonl"
        """The runs that were imported from logs."""
        self.runs = self.path / "runs.jsonl"
        """The runs of the current settings, in task order. Curation reads them."""
        self.curated = self.path / "curated.jsonl"
        """The runs that curation kept."""
        self.call_types = self.path / "call-types.yaml"
        """The call types that were learnt from a recording, for a person to read."""
        self.examples = self.path / "examples.jsonl"
        """The curated runs as chat examples. Training reads them."""
        self.model = self.path / "model"
        """The model folder of the student."""
        self.candidates = self.path / "candidates"
        """The folder that holds a model folder for each of `train.candidates` that was tried."""
        self.choice = self.path / "candidates.json"
        """How each candidate did on dev, and which one was kept."""
        self.evaluation = self.path / "eval" / "arms.json"
        """The figures of each arm in the last evaluation."""
        self.report = self.path / "report.json"
        """The report. Its HTML page has the same name, ending in `.html`."""
        self.attempts = self.path / "attempts.jsonl"
        """In the folder of a round: the student's own runs of training tasks."""
        self.found = self.path / "found.jsonl"
        """In the folder of a round with no teacher: the result of each search."""
        self.jobs = self.path / "jobs"
        """The folder of saved runs that can be resumed."""
        self.cache = self.path / "cache.sqlite"
        """The cache of the teacher's replies."""
        self.rounds = self.path / "rounds"
        """The folder that holds one work folder for each round of `improve`."""
        self.releases = self.path / "releases"
        """The folder to which `promote` copies models."""

    def round(self, number: int) -> "Workdir":
        """Return the folder of one round of `improve`. It has the same layout as this one."""
        return Workdir(self._config, self.rounds / str(number))

    def last_runs_path(self, name: str) -> Path:
        """Return the file of the runs of arm `name` in the last evaluation."""
        return self.path / "eval" / "last" / f"{name}.jsonl"

    def arm_runs_path(self, name: str) -> Path:
        """Return the file of all stored runs of arm `name`, from which an evaluation resumes."""
        return self.path / "eval" / f"{name}.jsonl"

    def log_path(self, name: str) -> Path:
        """Return the log file of the server or process `name`."""
        return self.path / "logs" / f"{name}.log"
