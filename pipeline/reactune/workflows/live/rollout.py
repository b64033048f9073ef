"""Takes a student from the shadow to a canary and on to the cascade, and back if it does harm."""

import os
import time
from pathlib import Path

from reactune.config.schema import Config
from reactune.core.percent import format_setting
from reactune.evaluation.traffic.shadow import NOT_SUCCESS, route_changes
from reactune.store.labels import LabelFile
from reactune.workflows.live.evidence import Evidence
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.router import ActiveRoute
from reactune_serve.gateway.state import Route, Trial
from reactune_serve.gateway.watching import Finding

_JUDGING_S = 120
"""The judge is asked for this long, and then the evidence is looked at again."""
_JUDGE_BATCH = 200
_SECONDS_A_DAY = 86_400
_TO_THE_TEACHER = {"mode": "teacher", "teacher_share": 0}


class Rollout:
    """Implements the gateway's `Watcher`. It changes the route only in an automatic trial."""

    def __init__(self, config: Config, folder: Path) -> None:
        self.look_s = config.live.look_s
        self._config = config
        self._evidence = Evidence(config, folder, Trial())
        self._warned_of: Trial | None = None
        self._budget_day = 0

    def look(self, active: ActiveRoute, trial: Trial) -> Finding:
        """Return the evidence on the route, and the step that it calls for."""
        if not (active.route.mode == "shadow" or active.route.compares):
            return Finding(None)
        self._evidence.refresh(trial)
        try:
            labels = LabelFile(self._config.review.labels)
        except (InputError, OSError):
            # Unread labels must stop a promotion, but never a rollback.
            finding = self._look_at_canary(active.route, trial, LabelFile(Path(os.devnull)))
            if finding.changes == _TO_THE_TEACHER:
                return finding
            raise
        if active.route.mode == "shadow":
            return self._look_at_shadow(active, trial, labels)
        return self._look_at_canary(active.route, trial, labels)

    def gather(self, active: ActiveRoute, trial: Trial) -> None:
        """Ask the judge, within a budget for each day. Only an automatic trial pays for that."""
        if not trial.auto:
            return
        opinions, today = self._evidence.opinions, int(time.time() // _SECONDS_A_DAY)
        if today != self._budget_day:
            self._budget_day, opinions.tokens_spent, opinions.is_over_budget = today, 0, False
        cases = opinions.unjudged(self._evidence.cases_for_judge(active.route))
        opinions.ask_for(cases[:_JUDGE_BATCH], _JUDGING_S)

    def _look_at_shadow(self, active: ActiveRoute, trial: Trial, labels: LabelFile) -> Finding:
        calibration = self._evidence.calibration(labels)
        waits_for = self._evidence.shadow_waits_for(calibration)
        evidence = self._describe("shadow", waits_for or "The student is ready for a canary.")
        evidence["calibration"] = calibration
        if waits_for or not trial.auto:
            return Finding(evidence)
        names = [name for student in active.students for name in student.call_types]
        changes = route_changes(calibration, active.route, names, self._config.gateway)
        changes["mode"] = "canary"
        limit = format_setting(calibration["max_disagreement"])
        message = (
            f"The student now serves {format_setting(active.route.share)} of the conversations of "
            f"{', '.join(changes['thresholds'])}. In the shadow, the steps that it keeps disagreed "
            f"with the teacher at most {limit} of the time. " + NOT_SUCCESS
        )
        return Finding(evidence, changes, message)

    def _look_at_canary(self, route: Route, trial: Trial, labels: LabelFile) -> Finding:
        verdict = self._evidence.verdict(labels)
        evidence = self._describe(route.mode, verdict["why"]) | {"gate": verdict}
        if verdict["verdict"] == "fail":
            if trial.auto:
                message = f"Rolled back: the teacher serves everything again. {verdict['why']}"
                return Finding(evidence, _TO_THE_TEACHER, message)
            if self._warned_of is not trial:
                self._warned_of = trial
                message = f"The canary has failed. {verdict['why']} Run: reactune switch teacher"
                return Finding(evidence, message=message)
        elif trial.auto and (step := self._promotion(route, verdict)):
            return Finding(evidence, *step)
        return Finding(evidence)

    def _promotion(self, route: Route, verdict: Json) -> tuple[Json, str] | None:
        """Return the changes that move each call type that has passed from canary to cascade."""
        if route.mode == "canary" and verdict["verdict"] != "pass":
            return None
        in_canary = [name for name in route.thresholds if route.mode_for(name) == "canary"]
        reasons = {
            name: figures["why"]
            for figures in verdict["call_types"].values()
            for name in figures["covers"]
            if figures["verdict"] == "pass" and name in in_canary
        }
        if not reasons:
            return None
        modes = route.call_types | dict.fromkeys(in_canary, "canary")
        teacher_share = self._config.live.teacher_share
        changes = {
            "mode": "cascade",
            "teacher_share": teacher_share,
            "call_types": {name: mode for name, mode in modes.items() if name not in reasons},
        }
        message = (
            f"Promoted: the cascade now serves {', '.join(reasons)}, and "
            f"{format_setting(teacher_share)} stays with the teacher for comparison. "
            f"{next(iter(reasons.values()))}"
        )
        return changes, message

    def _describe(self, stage: str, text: str) -> Json:
        if self._evidence.opinions.is_over_budget:
            text += " The judge has spent today's judge.max_tokens."
        return {"stage": stage, "text": text}
