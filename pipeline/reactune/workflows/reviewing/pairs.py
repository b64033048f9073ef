"""The shadow steps in which the student's reply differs from the teacher's."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from reactune.core.trajectory import Step, Trajectory
from reactune.evaluation.traffic.contents import Pair, read_pair
from reactune.evaluation.traffic.shadow import needs_opinion
from reactune.store.labels import LabelFile, Preference
from reactune.workflows.live.evidence import Evidence
from reactune.workflows.reviewing.conversations import Listed
from reactune_serve.base.json_values import Json

Choice = Literal["a", "b", "both", "neither"]
"""Which of the two replies on the screen is fit to send."""


class Pairs:
    """Pairs of replies. With no `evidence`, no gateway has recorded any.

    It shows the labels as they were when it was first asked, so make a new one after each label.
    """

    def __init__(self, evidence: Evidence | None, labels: LabelFile) -> None:
        self._evidence = evidence
        self._labels = labels
        steps = evidence.traffic.shadow_steps if evidence else ()
        self._steps = {step.subject: step for step in steps if step.difference and step.exchange}
        self._verdicts = evidence.opinions.read() if evidence else {}

    def listed(self) -> list[Listed]:
        """Return all pairs, the latest first."""
        return [Listed(subject, self._verdicts.get(subject)) for subject in reversed(self._steps)]

    def read(self, subject: str) -> list[Trajectory] | None:
        """Return the conversation with both replies as its last steps, for a search."""
        pair = self.pair(subject)
        if pair is None:
            return None
        return [pair.run.model_copy(update={"turns": [*pair.run.turns, pair.student]})]

    def pair(self, subject: str) -> Pair | None:
        """Return the two replies, or None if there is no such pair."""
        if self._evidence is None or subject not in self._steps:
            return None
        return read_pair(self._evidence.traffic.folder, self._steps[subject])

    def choose(self) -> str | None:
        """Return the pair to label next, or None if all have a label.

        Pairs that nobody has decided come first, then those that check the judge. The subject is a
        hash, so its order is random.
        """
        labelled = self._labels.latest("pair")
        sizes = Counter(step.call_type for step in self._steps.values())

        def rank(subject: str) -> tuple[bool, bool, bool, int, str]:
            step = self._steps[subject]
            is_judged = self._verdicts.get(subject, "unsure") != "unsure"
            is_done = self._needs[step.call_type]["labels_needed"] == 0
            return not needs_opinion(step), is_judged, is_done, -sizes[step.call_type], subject

        ranked = sorted(self._steps.keys() - labelled.keys(), key=rank)
        return next((subject for subject in ranked if self.pair(subject)), None)

    def progress(self) -> Json:
        """Return the figures of the busiest call type that still needs labels."""
        labelled = self._steps.keys() & self._labels.latest("pair").keys()
        progress: Json = {"source": "pairs", "labels": len(labelled)}
        needs = sorted(self._needs.items(), key=lambda item: item[1]["labels_needed"] == 0)
        for name, figures in needs[:1]:
            progress |= {"group": name, "labels_needed": figures["labels_needed"]}
        return progress

    @cached_property
    def _needs(self) -> Json:
        return self._evidence.calibration(self._labels)["call_types"] if self._evidence else {}


def in_shown_order(subject: str, pair: Pair) -> Sequence[Step]:
    """Return the two replies as the screen has them."""
    replies = {"teacher": pair.run.steps[-1], "student": pair.student}
    return [replies[preference_of(subject, choice)] for choice in ("a", "b")]


def preference_of(subject: str, choice: Choice) -> Preference:
    """Say whose reply a choice names. The order is by a hash, so a restart does not change it."""
    if choice == "both" or choice == "neither":
        return choice
    student_is_first = int(subject, 16) % 2 == 0
    return "student" if student_is_first == (choice == "a") else "teacher"
