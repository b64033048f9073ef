"""Gathers what a recording, the judge and the review say about the gateway's students."""

import time
from collections.abc import Sequence
from pathlib import Path

from reactune.config.schema import Config
from reactune.evaluation.traffic.canary import LiveGate, ended
from reactune.evaluation.traffic.opinions import Case, Opinions
from reactune.evaluation.traffic.reading import Conversation, TrafficReader
from reactune.evaluation.traffic.shadow import ShadowCalibration, needs_opinion
from reactune.store.labels import LabelFile
from reactune_serve.base.json_values import Json
from reactune_serve.gateway import state
from reactune_serve.gateway.state import Route, Trial

_MAJOR_SHARE = 0.1
"""The canary waits for the threshold of each call type that has this share of the steps."""
_MAX_OUTAGES_IN_A_ROW = 10


def saved_trial(folder: Path) -> tuple[Route, Trial] | None:
    """Return the gateway's route and trial as it last saved them, or None if it never did."""
    if not (folder / state.FILE).exists():
        return None
    saved = state.read_state(folder)
    return (saved.routes or [saved.configured])[-1], saved.trial


class Evidence:
    """The evidence of one trial at a time. `refresh` brings it up to date."""

    def __init__(self, config: Config, folder: Path, trial: Trial) -> None:
        self._config = config
        self.traffic = TrafficReader(folder, trial)
        self.opinions = Opinions(folder, config.judge, config.redact)

    def refresh(self, trial: Trial) -> None:
        """Read what the recording has gained. Another trial starts from nothing."""
        if not self.traffic.follows(trial):
            self.traffic = TrafficReader(self.traffic.folder, trial)
        self.traffic.refresh()

    def readable_conversations(self) -> list[Conversation]:
        """Return the canary's conversations that have ended and can be read back, in order."""
        done = ended(self.traffic.conversations, self._config.live.wait_s, time.time())
        return [each for each in done if each.side and each.places]

    def cases_for_judge(self, route: Route) -> Sequence[Case]:
        """Return what the judge's verdict would help with on this route, the latest first."""
        cases: list[Case] = []
        if route.mode == "shadow":
            cases += [step for step in reversed(self.traffic.shadow_steps) if needs_opinion(step)]
        if route.compares:
            cases += reversed(self.readable_conversations())
        return cases

    def calibration(self, labels: LabelFile | None = None) -> Json:
        """Return the thresholds that the shadow traffic supports."""
        config = self._config
        labels = labels or LabelFile(config.review.labels)
        chooser = ShadowCalibration(config.calibrate, config.gateway, self.opinions.read(), labels)
        return chooser.choose(self.traffic.shadow_steps)

    def shadow_waits_for(self, calibration: Json) -> str | None:
        """Return why the student cannot have a canary yet, or None if it can."""
        call_types: Json = calibration["call_types"]
        if (outages := self.traffic.shadow_outages) >= _MAX_OUTAGES_IN_A_ROW:
            return f"The student gave no reply to its last {outages:,} requests. Check its server."
        if not call_types:
            return "The student has had no request yet. Let the agent work."
        steps = sum(figures["steps"] for figures in call_types.values())
        for place, (name, figures) in enumerate(call_types.items()):
            is_major = figures["steps"] >= _MAJOR_SHARE * steps
            if (is_major and not figures["settled"]) or not (place or figures["reached"]):
                return f"{name}: {_advise(figures)}"
        busiest = next(iter(call_types.values()))
        if busiest["kept"] < self._config.gate.min_student_share * busiest["steps"]:
            return (
                "The student would keep too few steps. Improve it, or lower gate.min_student_share."
            )
        return None

    def verdict(self, labels: LabelFile | None = None) -> Json:
        """Return the live gate's verdict."""
        config = self._config
        labels = labels or LabelFile(config.review.labels)
        gate = LiveGate(config.gate, config.live, self.opinions, labels)
        return gate.verdict(self.traffic.conversations, time.time())


def _advise(figures: Json) -> str:
    """Say what a call type's threshold still needs."""
    if figures["labels_needed"]:
        return (
            f"{figures['labels_needed']:,} replies that differ from the teacher's in wording must "
            "be found fine. Compare them with reactune review, or set judge.base_url."
        )
    if figures["settled"]:
        return (
            "at every threshold so far, the student disagrees with the teacher too often. Improve "
            "it, or raise calibrate.max_disagreement."
        )
    return f"{figures['conversations']:,} conversations are too few. Let the agent work."
