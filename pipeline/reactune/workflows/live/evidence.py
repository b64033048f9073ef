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

    def verdict(self, labels: LabelFile | None = None) -> Json:
        """Return the live gate's verdict."""
        config = self._config
        labels = labels or LabelFile(config.review.labels)
        gate = LiveGate(config.gate, config.live, self.opinions, labels)
        return gate.verdict(self.traffic.conversations, time.time())
