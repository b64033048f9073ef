"""Finds the confidence below which the cascade must ask the teacher to pass the gate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from reactune.agent.escalation import reason_for_doubt
from reactune.config.evaluation import CalibrateSettings
from reactune.config.schema import Config
from reactune.config.thresholds import Calibration, Point, is_threshold_set_by_user
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.evaluation.arms import build_arm, can_ask_teacher, student_arm
from reactune.evaluation.evaluator import Evaluator
from reactune.evaluation.gate import pair_runs
from reactune.evaluation.held_out import choose_eval_mode
from reactune.evaluation.live import LiveTasks
from reactune.evaluation.metrics import count_escalations, summarise_outcomes
from reactune.store.tasks import read_tasks
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.model.folder import ModelFolder

_STRICTER_THRESHOLDS = (-0.1, -0.07, -0.05, -0.03, -0.02, -0.01)
"""A well-trained student is very sure of most steps, and only a little less sure of a wrong one."""
_HALVINGS = 2
"""So many more thresholds are tried between the last that missed and the first that was enough."""


class UnscoredTasksError(InputError):
    """The dev tasks have no success rate, because they lack answers or a checker."""


@dataclass(frozen=True)
class Trial:
    """Holds the result at one threshold, and the success rate that it had to reach."""

    point: Point
    target: float

    @property
    def reached(self) -> bool:
        """Whether the result is good enough."""
        return self.point.success_rate >= self.target

    @property
    def student_share(self) -> float:
        """The share of the steps that the student took."""
        return 1 - self.point.escalated_steps


def calibrate(config: Config, workdir: str | Path | None = None) -> Json:
    """Choose the cascade's threshold, and store it with the work folder's model.

    Returns the chosen point and the whole curve of success against escalation.
    """
    work = Workdir(config, workdir)
    with exclusive(work.report), Evaluator(config, work) as evaluator:
        return calibrate_with(evaluator)


def calibrate_with(evaluator: Evaluator) -> Json:
    """Do what `calibrate` does, for a caller that already has the lock and an evaluator."""
    config, work = evaluator.config, evaluator.work
    folder = ModelFolder.open(work.model)
    dev = choose_eval_mode(config, work, "dev")
    if not isinstance(dev, LiveTasks) or not can_ask_teacher(config):
        raise InputError(
            "Calibration runs the agent with its teacher. Set tasks.dev and teacher.base_url, and "
            "eval.command if the agent is your own. With no tasks, use: reactune calibrate --shadow"
        )
    task_count = len(dev.tasks)
    teacher_runs = evaluator.play(build_arm("teacher", config, work), dev)
    _measure_point(None, teacher_runs)  # This refuses tasks that cannot be judged.
    cascade_runs = _CascadeRuns(evaluator, folder, dev)

    def try_threshold(threshold: float | None) -> Trial:
        runs = cascade_runs.at(threshold)
        point = _measure_point(threshold, runs)
        note(
            f"calibrate: at {threshold}, {point.success_rate:.1%} right with "
            f"{point.escalated_steps:.1%} of steps escalated."
        )
        target = config.calibrate.target or _rate_to_pass(config, point, runs, teacher_runs)
        return Trial(point, target)

    # The gate gives no verdict on a cascade in which the teacher does nearly everything.
    min_student_share = 0 if config.calibrate.target else config.gate.min_student_share
    trials = try_thresholds(try_threshold, config.calibrate, min_student_share)
    chosen = choose_trial(trials, min_student_share)
    calibration = Calibration(
        target=round(min(max(chosen.target, 0), 1), 4),
        reached=chosen.reached,
        tasks=task_count,
        teacher=teacher_runs[0].origin.name,
        chosen=chosen.point,
        curve=[trial.point for trial in trials],
    )
    calibration.save(folder)
    if is_threshold_set_by_user(config.gateway):
        note("calibrate: gateway.min_logprob is set, and overrides this. Remove it to use this.")
    return calibration.model_dump()


def try_thresholds(
    try_threshold: Callable[[float | None], Trial],
    settings: CalibrateSettings,
    min_student_share: float,
) -> list[Trial]:
    """Try no threshold and each of the settings', and return the trials from the lowest up.

    If those are the defaults and all miss the target, go on with stricter ones while that may help.
    Then look just below the first that reaches it, where the teacher is asked less often.
    """
    trials = [try_threshold(threshold) for threshold in [None, *sorted(set(settings.thresholds))]]
    if "thresholds" in settings.model_fields_set:
        return trials
    for threshold in _STRICTER_THRESHOLDS:
        if any(trial.reached for trial in trials) or trials[-1].student_share <= min_student_share:
            break
        trials.append(try_threshold(threshold))
    for _ in range(_HALVINGS):
        missed = list(takewhile(lambda trial: not trial.reached, trials))
        if not missed or len(missed) == len(trials):
            break
        low = missed[-1].point.min_logprob
        high = trials[len(missed)].point.min_logprob
        if low is None or high is None:
            break
        trials.insert(len(missed), try_threshold(round((low + high) / 2, 4)))
    return trials


def choose_trial(trials: Sequence[Trial], min_student_share: float) -> Trial:
    """Return the trial that reaches its target with the fewest escalations, or else the best.

    A trial that leaves the student too few steps is only chosen if all of them do.
    """
    allowed = [trial for trial in trials if trial.student_share >= min_student_share]
    allowed = allowed or list(trials)
    if on_target := [trial for trial in allowed if trial.reached]:
        return min(on_target, key=lambda trial: trial.point.escalated_steps)
    return max(allowed, key=lambda trial: trial.point.success_rate)


def _rate_to_pass(
    config: Config, point: Point, runs: list[Trajectory], teacher_runs: list[Trajectory]
) -> float:
    """Return the success rate on dev with which these runs could be expected to pass on test."""
    pairs, margin = pair_runs(runs, teacher_runs), config.gate.margin
    if not pairs.tasks:
        raise UnscoredTasksError("No dev task was judged for both the teacher and the cascade.")
    # No threshold can make up for a test that is too small, so a large enough one is assumed.
    test_tasks = pairs.tasks_needed(margin)
    if config.tasks.test:
        test_tasks = max(test_tasks, len(read_tasks(config.tasks.test, config.tasks.fields)))
    needed = pairs.difference_needed(margin, test_tasks, config.calibrate.pass_chance)
    return point.success_rate + needed - pairs.difference


class _CascadeRuns:
    """Holds the cascade's run of each dev task, at each threshold that was tried."""

    def __init__(self, evaluator: Evaluator, folder: ModelFolder, dev: LiveTasks) -> None:
        self._evaluator = evaluator
        self._folder = folder
        self._dev = dev
        self._all_tasks = dev.tasks
        self._runs_at: dict[float, dict[str | None, Trajectory]] = {}
        dev.reply_cache = {}

    def at(self, threshold: float | None) -> list[Trajectory]:
        """Return the runs at `threshold`. Only the tasks whose run it would change run again."""
        config, dev = self._evaluator.config, self._dev
        # Minus infinity escalates no step, but unlike None it still records each confidence.
        min_logprob = -math.inf if threshold is None else threshold
        cascade = config.gateway.model_copy(update={"min_logprob": min_logprob})
        # Only a run at a lower threshold shows every step that the student would take at this one.
        lower = [tried for tried in self._runs_at if tried <= min_logprob]
        runs = dict(self._runs_at[max(lower)]) if lower else {}
        dev.tasks = [task for task in self._all_tasks if _needs_run(runs.get(task.id), cascade)]
        arm = replace(student_arm(config, self._folder, cascade), name="calibration")
        if dev.tasks:
            runs |= {run.task_id: run for run in self._evaluator.play(arm, dev)}
        self._runs_at[min_logprob] = runs
        return list(runs.values())


def _needs_run(last_run: Trajectory | None, cascade: GatewaySettings) -> bool:
    """Return False if every student step clears the thresholds: the run would go the same way."""
    if last_run is None:
        return True
    return any(step.by == "student" and reason_for_doubt(step, cascade) for step in last_run.steps)


def _measure_point(threshold: float | None, runs: list[Trajectory]) -> Point:
    scores = summarise_outcomes(runs)
    if scores["success_rate"] is None:
        raise UnscoredTasksError(
            "The dev tasks cannot be judged. Give them answers, or set a checker."
        )
    escalated = count_escalations(runs)
    steps = sum(len(run.steps) for run in runs)
    return Point(
        min_logprob=threshold,
        success_rate=scores["success_rate"],
        success_interval=scores["success_interval"],
        escalated_steps=round(escalated["escalated_steps"] / max(steps, 1), 4),
        escalated_runs=round(escalated["escalated_runs"] / len(runs), 4),
    )
