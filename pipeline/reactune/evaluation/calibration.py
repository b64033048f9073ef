"""Finds the confidence below which the cascade must ask the teacher to reach a target on dev."""

import math
from dataclasses import replace
from pathlib import Path

from reactune.agent.escalation import is_unsure
from reactune.config.schema import Config
from reactune.config.thresholds import Calibration, Point, is_threshold_set_by_user
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.evaluation.arms import build_arm, can_ask_teacher, student_arm
from reactune.evaluation.evaluator import Evaluator
from reactune.evaluation.held_out import choose_eval_mode
from reactune.evaluation.live import LiveTasks
from reactune.evaluation.metrics import count_escalations, summarise_outcomes
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.model.folder import ModelFolder


class UnscoredTasksError(InputError):
    """The dev tasks have no success rate, because they lack answers or a checker."""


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
            "eval.command if the agent is your own."
        )
    task_count = len(dev.tasks)
    teacher_runs = evaluator.play(build_arm("teacher", config, work), dev)
    teacher_rate = _measure_point(None, teacher_runs).success_rate
    target = config.calibrate.target or max(teacher_rate - config.gate.margin / 2, 0)

    curve = _measure_curve(evaluator, folder, dev)
    on_target = [point for point in curve if point.success_rate >= target]
    if on_target:
        chosen = min(on_target, key=lambda point: point.escalated_steps)
    else:
        chosen = max(curve, key=lambda point: point.success_rate)
    calibration = Calibration(
        target=round(target, 4),
        reached=bool(on_target),
        tasks=task_count,
        teacher=teacher_runs[0].origin.name,
        chosen=chosen,
        curve=curve,
    )
    calibration.save(folder)
    if is_threshold_set_by_user(config.gateway):
        note("calibrate: gateway.min_logprob is set, and overrides this. Remove it to use this.")
    return calibration.model_dump()


def _measure_curve(evaluator: Evaluator, folder: ModelFolder, dev: LiveTasks) -> list[Point]:
    """Run the cascade without a threshold, then at each threshold from the lowest up.

    It narrows `dev.tasks` each time to the tasks whose run the new threshold would change.
    """
    config = evaluator.config
    all_tasks = dev.tasks
    dev.reply_cache = {}
    runs: dict[str | None, Trajectory] = {}
    curve = []
    for threshold in [None, *sorted(set(config.calibrate.thresholds))]:
        dev.tasks = [task for task in all_tasks if _needs_run(runs.get(task.id), threshold)]
        # Minus infinity escalates no step, but unlike None it still records each confidence.
        min_logprob = -math.inf if threshold is None else threshold
        cascade = config.gateway.model_copy(update={"min_logprob": min_logprob})
        arm = replace(student_arm(config, folder, cascade), name="calibration")
        if dev.tasks:
            runs |= {run.task_id: run for run in evaluator.play(arm, dev)}
        point = _measure_point(threshold, list(runs.values()))
        curve.append(point)
        note(
            f"calibrate: at {threshold}, {point.success_rate:.1%} right with "
            f"{point.escalated_steps:.1%} of steps escalated."
        )
    return curve


def _needs_run(last_run: Trajectory | None, threshold: float | None) -> bool:
    """Return False if every student step clears `threshold`: the run would go the same way."""
    if last_run is None:
        return True
    return any(step.by == "student" and is_unsure(step, threshold) for step in last_run.steps)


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
