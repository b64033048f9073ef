"""Draws the conversations that a person is to label, and counts only those as a sample.

A label counts if chance chose its conversation. Thumbs, and labels on conversations that someone
searched for, say nothing about how common a failure is.
"""

from collections.abc import Iterable, Mapping
from random import Random
from typing import NamedTuple

import numpy as np

from reactune.evaluation.sampling import STRATA, forecast, judge_agreement, next_stratum
from reactune.evaluation.sequential import Counts, describe_interval
from reactune.store.labels import Label, LabelFile
from reactune_serve.base.json_values import Json


class Member(NamedTuple):
    """A conversation that may be drawn."""

    subject: str
    side: int
    """0 for the student's side, or if there is only one side. 1 for the teacher's."""


class Sample:
    """Some conversations, divided by their side and the judge's verdict, with their labels.

    A draw counts only if it was made among at least `min_among` conversations.
    """

    def __init__(
        self,
        members: Iterable[Member],
        sides: int,
        verdicts: Mapping[str, str],
        judge: str | None,
        labels: LabelFile,
        min_among: float = 0,
    ) -> None:
        self._judge = judge
        self._labels = labels
        self._undrawn: list[list[str]] = [[] for _ in range(sides * len(STRATA))]
        self.waiting: list[str] = []
        """The conversations that were drawn, and have no label yet."""
        self.unsure = 0
        """How many were drawn, and could not be judged by the person."""
        sizes, labelled, good = np.zeros((3, sides, len(STRATA)))
        marks = labels.latest("conversation")
        for subject, side in members:
            verdict = verdicts.get(subject)
            stratum = STRATA.index(verdict if verdict in STRATA else None)
            sizes[side, stratum] += 1
            draw = labels.draws.get(subject)
            # A draw that another judge guided is not even within this judge's strata.
            if draw is None or draw.judge not in (None, judge) or draw.among < min_among:
                self._undrawn[side * len(STRATA) + stratum].append(subject)
            elif subject not in marks:
                self.waiting.append(subject)
            elif marks[subject].mark == "unsure":
                self.unsure += 1
            else:
                labelled[side, stratum] += 1
                good[side, stratum] += marks[subject].mark == "good"
        self.counts = Counts(sizes, labelled, good)

    def draw(self, random: Random) -> str | None:
        """Draw a conversation, and store that it was drawn. Returns None if none is left.

        It may have a label already. Leaving such ones out would bias the sample.
        """
        sizes = self.counts.sizes
        has_more = np.array([bool(subjects) for subjects in self._undrawn])
        if not has_more.any():
            return None
        stratum = next_stratum(self.counts, has_more.reshape(sizes.shape), random.random())
        subject = random.choice(self._undrawn[int(stratum)])
        self._labels.add(
            Label(kind="draw", subject=subject, judge=self._judge, among=int(sizes.sum()))
        )
        return subject

    def describe(self, margin: float) -> Json:
        """Return the figures: the rate or the difference, the judge's error, and what is needed."""
        counts = self.counts
        needed = forecast(counts, margin)
        return {
            "conversations": int(counts.sizes.sum()),
            "labels": int(counts.labelled.sum()),
            "unsure": self.unsure,
            **describe_interval(counts),
            "labels_needed": needed.labels if needed else None,
            "conversations_needed": needed.conversations if needed else None,
            "judge": {"judged": int(counts.sizes[:, :2].sum()), **judge_agreement(counts)},
        }
