"""Finds the confidence below which the cascade must ask the teacher to pass the gate."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reactune.agent.escalation import reason_for_doubt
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
    trials = [
        Trial(point, config.calibrate.target or _rate_to_pass(config, point, runs, teacher_runs))
        for point, runs in _measure_curve(evaluator, folder, dev)
    ]
    # The gate gives no verdict on a cascade in which the teacher does nearly everything.
    min_student_share = 0 if config.calibrate.target else config.gate.min_student_share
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


def choose_trial(trials: Sequence[Trial], min_student_share: float) -> Trial:
    """Return the trial that reaches its target with the fewest escalations, or else the best.

    A trial that leaves the student too few steps is only chosen if all of them do.
    """
    allowed = [trial for trial in trials if 1 - trial.point.escalated_steps >= min_student_share]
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


def _measure_curve(
    evaluator: Evaluator, folder: ModelFolder, dev: LiveTasks
) -> Iterator[tuple[Point, list[Trajectory]]]:
    """Run the cascade without a threshold, then at each threshold from the lowest up.

    It narrows `dev.tasks` each time to the tasks whose run the new threshold would change.
    """
    config = evaluator.config
    all_tasks = dev.tasks
    dev.reply_cache = {}
    runs: dict[str | None, Trajectory] = {}
    for threshold in [None, *sorted(set(config.calibrate.thresholds))]:
        # Minus infinity escalates no step, but unlike None it still records each confidence.
        min_logprob = -math.inf if threshold is None else threshold
        cascade = config.gateway.model_copy(update={"min_logprob": min_logprob})
        dev.tasks = [task for task in all_tasks if _needs_run(runs.get(task.id), cascade)]
        arm = replace(student_arm(config, folder, cascade), name="calibration")
        if dev.tasks:
            runs |= {run.task_id: run for run in evaluator.play(arm, dev)}
        point = _measure_point(threshold, list(runs.values()))
        note(
            f"calibrate: at {threshold}, {point.success_rate:.1%} right with "
            f"{point.escalated_steps:.1%} of steps escalated."
        )
        yield point, list(runs.values())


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
