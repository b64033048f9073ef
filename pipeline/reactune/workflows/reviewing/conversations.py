"""The conversations that a person can label: those of logs, or those of a canary."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from reactune.config.schema import Config
from reactune.core.trajectory import Trajectory
from reactune.curation.judge import judge_runs
from reactune.curation.labelling import offers_no_tools
from reactune.evaluation.traffic.canary import by_call_type, review_sample
from reactune.evaluation.traffic.contents import read_runs
from reactune.evaluation.traffic.opinions import judge_key
from reactune.evaluation.traffic.sample import Member, Sample
from reactune.importers.logs import import_logs
from reactune.store.labels import LabelFile, reply_keys
from reactune.store.trajectories import read_trajectories
from reactune.workflows.live.evidence import Evidence
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import with_progress

_MIN_DRAWN_AMONG = 0.8
"""Once logs have grown by a quarter, the old draws say too little about all of them."""


class Listed(NamedTuple):
    """What the search's filters know of an item, without reading it."""

    subject: str
    judged: str | None
    """The judge's verdict."""
    feedback: bool | None = None
    """Whether the log, or the feedback in it, calls it good."""


class Conversations(ABC):
    """Conversations in groups, each of which needs a sample of its own."""

    name: str

    def __init__(self, labels: LabelFile, margin: float) -> None:
        self._labels = labels
        self._margin = margin
        self._random = Random()

    @abstractmethod
    def listed(self) -> list[Listed]:
        """Return all conversations, in the order in which a search shows them."""

    @abstractmethod
    def read(self, subject: str) -> list[Trajectory] | None:
        """Return the runs of a conversation, or None if there is no such conversation."""

    @abstractmethod
    def _samples(self) -> dict[str, Sample]:
        """Return the sample of each group, the most important first."""

    def choose(self) -> str | None:
        """Return the conversation to label next, or None if all have a label.

        One that was drawn comes again until it has a label, since skipping would bias the sample.
        """
        while samples := self._neediest_first():
            for _, sample, _ in samples:
                if sample.waiting:
                    return sample.waiting[0]
            if not any(sample.draw(self._random) for _, sample, _ in samples):
                break
        return None

    def progress(self) -> Json:
        """Return the figures of the group that needs labels first."""
        progress: Json = {"source": self.name, "margin": self._margin}
        for group, _, figures in self._neediest_first()[:1]:
            progress |= {"group": group, **figures}
        return progress

    def _neediest_first(self) -> list[tuple[str, Sample, Json]]:
        described = [
            (name, sample, sample.describe(self._margin))
            for name, sample in self._samples().items()
        ]
        return sorted(described, key=lambda group: group[2]["labels_needed"] == 0)


class LoggedConversations(Conversations):
    """The runs of logs. They are imported into `scratch`, and judged if there is a judge."""

    name = "logs"

    def __init__(
        self, logs: Sequence[Path], config: Config, labels: LabelFile, work: Path, scratch: Path
    ) -> None:
        super().__init__(labels, config.gate.margin)
        self._path = scratch / "runs.jsonl"
        self._judge = judge_key(config.judge)
        self._offsets: dict[str, int] = {}
        self._outcomes: dict[str, bool | None] = {}
        self._groups: dict[str, list[Member]] = defaultdict(list)
        import_logs(logs, self._path, config)
        self._index()
        self._verdicts: dict[str, str] = {}
        if self._judge:
            judged = judge_runs(self._unlabelled_runs(), config.judge, config.redact, work)
            for run in with_progress("judge", judged):
                self._verdicts[reply_keys(run)[-1]] = str(run.outcome)

    def listed(self) -> list[Listed]:
        """Return all runs, in the order of the logs."""
        return [Listed(key, self._verdicts.get(key), good) for key, good in self._outcomes.items()]

    def read(self, subject: str) -> list[Trajectory] | None:
        """Return the one run, or None if there is no such run."""
        if subject not in self._offsets:
            return None
        with self._path.open("rb") as file:
            file.seek(self._offsets[subject])
            return [Trajectory.model_validate_json(file.readline())]

    def _index(self) -> None:
        offset = 0
        with self._path.open("rb") as file:
            for line in file:
                run = Trajectory.model_validate_json(line)
                if run.steps and (subject := reply_keys(run)[-1]) not in self._offsets:
                    self._offsets[subject] = offset
                    self._outcomes[subject] = {"success": True, "failure": False}.get(
                        str(run.outcome)
                    )
                    # Side calls, such as those for titles, would make the agent look better.
                    group = "chat" if offers_no_tools(run) else "agent"
                    self._groups[group].append(Member(subject, side=0))
                offset += len(line)

    def _unlabelled_runs(self) -> Iterator[Trajectory]:
        for run in read_trajectories(self._path):
            if run.steps:
                run.outcome = "unverified"
                yield run

    def _samples(self) -> dict[str, Sample]:
        return {
            name: Sample(
                members,
                1,
                self._verdicts,
                self._judge,
                self._labels,
                _MIN_DRAWN_AMONG * len(members),
            )
            for name, members in sorted(self._groups.items())
        }


class CanaryConversations(Conversations):
    """The conversations of both sides of a canary that have ended. Their side is never shown."""

    name = "canary"

    def __init__(self, evidence: Evidence, config: Config, labels: LabelFile) -> None:
        super().__init__(labels, config.gate.margin)
        self._evidence = evidence
        self._by_subject = {each.subject: each for each in evidence.readable_conversations()}

    def listed(self) -> list[Listed]:
        """Return all conversations, the latest first."""
        verdicts = self._evidence.opinions.read()
        return [
            Listed(subject, verdicts.get(subject), each.feedback)
            for subject, each in reversed(self._by_subject.items())
        ]

    def read(self, subject: str) -> list[Trajectory] | None:
        """Return the runs of a conversation, or None if there is no such conversation."""
        conversation = self._by_subject.get(subject)
        if conversation is None:
            return None
        runs = read_runs(self._evidence.traffic.folder, conversation.places)
        for step in (step for run in runs for step in run.steps):
            step.thought = ""  # A student may write none, so a thought would give the side away.
        return runs

    def _samples(self) -> dict[str, Sample]:
        groups = by_call_type(list(self._by_subject.values()))
        return {
            name: review_sample(group, self._evidence.opinions, self._labels)
            for name, group in groups.items()
        }
