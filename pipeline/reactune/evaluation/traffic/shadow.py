"""Chooses each call type's confidence threshold from shadow traffic, with no tasks.

A threshold is safe if the steps that the student would keep disagree with the teacher at most so
often. Each candidate is tested at its share of the allowed error, as in Learn-then-Test
(Angelopoulos et al., 2021), with a bound that stays valid however often it is looked at.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reactune.agent.escalation import doubt_about
from reactune.config.evaluation import CalibrateSettings
from reactune.config.thresholds import is_threshold_set_by_user
from reactune.evaluation.sequential import Floats, critical_value, upper_bound
from reactune.evaluation.traffic.reading import ShadowStep
from reactune.store.labels import LabelFile
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.contracts import DOUBTS
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.state import Route

NOT_SUCCESS = "Agreement is not success: the teacher can be wrong too. A canary tests outcomes."

_STUDENT_WAS_FIT = ("student", "both")
_ENOUGH_CONVERSATIONS = 500
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class _Point:
    """What the student would keep at one threshold."""

    min_logprob: float | None
    kept: int
    disagreed: int
    """Those of them that are not known to agree."""
    undecided: int
    """Those of the last that differ only in wording, and that nobody has looked at."""
    conversations: float
    """How many independent steps the kept ones are worth."""


def needs_opinion(step: ShadowStep) -> bool:
    """Return whether only a reader can tell if a step agrees, and some threshold would keep it."""
    return step.difference == "wording" and step.would_escalate in (None, *DOUBTS)


class ShadowCalibration:
    """Chooses thresholds. `verdicts` are the judge's, and a person's label replaces one."""

    def __init__(
        self,
        settings: CalibrateSettings,
        gateway: GatewaySettings,
        verdicts: Mapping[str, str],
        labels: LabelFile,
    ) -> None:
        self._settings = settings
        self._gateway = gateway
        self._judged = {
            subject: verdict == "success"
            for subject, verdict in verdicts.items()
            if verdict != "unsure"
        }
        self._reviewed = {
            subject: label.preference in _STUDENT_WAS_FIT
            for subject, label in labels.latest("pair").items()
        }
        self._candidates: list[float | None] = [None, *sorted(set(settings.thresholds))]
        if is_threshold_set_by_user(gateway):
            self._candidates = [gateway.min_logprob]

    def choose(self, steps: Iterable[ShadowStep]) -> Json:
        """Return the figures of each call type, the busiest first. `reached` is that one's."""
        by_type = defaultdict(list)
        for step in steps:
            by_type[step.call_type].append(step)
        busiest_first = sorted(by_type, key=lambda name: -len(by_type[name]))
        call_types = {name: self._of_call_type(by_type[name]) for name in busiest_first}
        return {
            "max_disagreement": self._settings.max_disagreement,
            "confidence": self._settings.confidence,
            "reached": bool(call_types) and call_types[busiest_first[0]]["reached"],
            "call_types": call_types,
            "note": NOT_SUCCESS,
        }

    def _of_call_type(self, steps: Sequence[ShadowStep]) -> Json:
        limit = self._settings.max_disagreement
        points = [self._measure(steps, threshold) for threshold in self._candidates]
        safe = [point for point in points if self._bound(point) <= limit]
        chosen = max(safe, key=lambda point: point.kept, default=None)
        shown = chosen or min(points, key=lambda point: float(self._bound(point)))
        # More traffic or more labels could still make these safe.
        hopeful = [p for p in points if p.kept and p.disagreed - p.undecided <= limit * p.kept]
        most_kept = max((point.kept for point in hopeful), default=0)
        conversations = len({step.conversation for step in steps})
        is_near_best = (chosen.kept if chosen else 0) >= _NEARLY_ALL * most_kept
        worded = [step.subject for step in steps if needs_opinion(step)]
        judged = [subject for subject in worded if subject in self._judged]
        both = [subject for subject in judged if subject in self._reviewed]
        return {
            "reached": chosen is not None,
            "min_logprob": shown.min_logprob,
            "steps": len(steps),
            "conversations": conversations,
            "kept": shown.kept,
            "disagreed": shown.disagreed,
            "undecided": shown.undecided,
            "bound": round(float(self._bound(shown)), 4),
            "labels_needed": self._labels_needed(points),
            "settled": is_near_best or conversations >= _ENOUGH_CONVERSATIONS,
            "judge": {
                "judged": len(judged),
                "checked": len(both),
                "agreed": sum(self._judged[each] == self._reviewed[each] for each in both),
            },
        }

    def _measure(self, steps: Sequence[ShadowStep], threshold: float | None) -> _Point:
        settings = self._gateway.model_copy(update={"min_logprob": threshold})
        kept = [
            step
            for step in steps
            if step.would_escalate in (None, *DOUBTS)
            and not doubt_about(step.confidence, step.tools, settings)
        ]
        agreements = Counter(map(self._agrees, kept))
        # The steps of a conversation tend to fail together, so it counts as about one (Kish).
        sizes = Counter(step.conversation for step in kept).values()
        conversations = len(kept) ** 2 / max(sum(size**2 for size in sizes), 1)
        disagreed = len(kept) - agreements[True]
        return _Point(threshold, len(kept), disagreed, agreements[None], conversations)

    def _agrees(self, step: ShadowStep) -> bool | None:
        if step.difference is None:
            return True
        if step.subject in self._reviewed:
            return self._reviewed[step.subject]
        return self._judged.get(step.subject) if step.difference == "wording" else False

    def _bound(self, point: _Point, accepted: Floats | int = 0) -> Floats:
        """Return the most disagreement that is plausible, if so many undecided steps agree."""
        # Only one end of the interval matters, so it may have all of the error.
        error = 2 * (1 - self._settings.confidence) / len(self._candidates)
        critical = critical_value(point.conversations, error)
        rate = (point.disagreed - accepted) / max(point.kept, 1)
        return upper_bound(rate, point.conversations, critical)

    def _labels_needed(self, points: Sequence[_Point]) -> int | None:
        """Return how many undecided pairs must be fine for the loosest threshold that can be safe.

        It is None if labels alone could make none safe.
        """
        for point in sorted(points, key=lambda point: -point.kept):
            accepted = np.arange(point.undecided + 1, dtype=float)
            is_safe = self._bound(point, accepted) <= self._settings.max_disagreement
            if is_safe.any():
                return int(is_safe.argmax())
        return None


def route_changes(
    calibration: Json, route: Route, call_types: Iterable[str], gateway: GatewaySettings
) -> Json:
    """Return the route's fields that apply a calibration.

    A call type stays in the shadow if it has no threshold, or if the config puts it there.
    """
    thresholds = {
        name: figures["min_logprob"]
        for name, figures in calibration["call_types"].items()
        if figures["reached"]
    }
    modes: Json = {name: "shadow" for name in call_types if name not in thresholds}
    for name, mode in route.call_types.items():
        if mode != "shadow" or gateway.call_types.get(name) == "shadow":
            modes[name] = mode
    return {"thresholds": thresholds, "call_types": modes}
