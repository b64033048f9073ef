"""Finds the confidence below which the cascade must ask the teacher to reach a target on dev."""

import math
from dataclasses import replace
from pathlib import Path

from reactune.agent.escalation import unsure
from reactune.config.schema import Config
from reactune.config.thresholds import Calibration, Point, set_by_hand
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.evaluation.arms import build_arm, can_ask_teacher, student_arm
from reactune.evaluation.evaluator import Evaluator
from reactune.evaluation.held_out import choose_eval_mode
from reactune.evaluation.live import LiveTasks
from reactune.evaluation.metrics import escalations, success
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.model.folder import ModelFolder


class UnjudgedError(InputError):
    pass


def calibrate(config: Config, workdir: str | Path | None = None) -> Json:
    """Store the threshold with the work folder's model, and return it with the whole curve."""
    work = Workdir(config, workdir)
    with exclusive(work.report), Evaluator(config, work) as evaluator:
        return calibrate_in(evaluator)


def calibrate_in(evaluator: Evaluator) -> Json:
    config, folder = evaluator.config, ModelFolder.open(evaluator.work.model)
    eval_mode = choose_eval_mode(config, evaluator.work, "dev")
    if not isinstance(eval_mode, LiveTasks) or not can_ask_teacher(config):
        raise InputError(
            "Calibration runs the agent with its teacher. Set tasks.dev and teacher.base_url, and "
            "eval.command if the agent is your own."
        )
    teachers = evaluator.play(build_arm("teacher", config, evaluator.work), eval_mode)
    usual = max(_point(None, teachers).success_rate - config.gate.margin / 2, 0)
    target = config.calibrate.target or usual
    tasks, eval_mode.memory = eval_mode.tasks, {}
    runs, curve = dict[str | None, Trajectory](), list[Point]()
    for threshold in [None, *sorted(set(config.calibrate.thresholds))]:
        # A run in which every step of the student clears the new threshold would go the same way.
        eval_mode.tasks = [t for t in tasks if t.id not in runs or _changes(runs[t.id], threshold)]
        limit = {"min_logprob": -math.inf if threshold is None else threshold}  # Still scored.
        arm = student_arm(config, folder, config.gateway.model_copy(update=limit))
        if eval_mode.tasks:
            played = evaluator.play(replace(arm, name="calibration"), eval_mode)
            runs |= {run.task_id: run for run in played}
        curve.append(point := _point(threshold, list(runs.values())))
        note(
            f"calibrate: at {threshold}, {point.success_rate:.1%} right with "
            f"{point.escalated_steps:.1%} of steps escalated."
        )
    enough = [point for point in curve if point.success_rate >= target]
    best = max(curve, key=lambda point: point.success_rate)
    calibration = Calibration(
        target=round(target, 4),
        reached=bool(enough),
        tasks=len(tasks),
        teacher=teachers[0].origin.name,
        chosen=min(enough, key=lambda point: point.escalated_steps, default=best),
        curve=curve,
    )
    calibration.save(folder)
    if set_by_hand(config.gateway):
        note("calibrate: gateway.min_logprob is set, and overrides this. Remove it to use this.")
    return calibration.model_dump()


def _changes(run: Trajectory, threshold: float | None) -> bool:
    return any(step.by == "student" and unsure(step, threshold) for step in run.steps)


def _point(threshold: float | None, runs: list[Trajectory]) -> Point:
    scores, sent = success(runs), escalations(runs)
    if scores["success_rate"] is None:
        raise UnjudgedError("The dev tasks cannot be judged. Give them answers, or set a checker.")
    return Point(
        min_logprob=threshold,
        success_rate=scores["success_rate"],
        success_interval=scores["success_interval"],
        escalated_steps=round(sent["escalated_steps"] / max(sum(len(r.steps) for r in runs), 1), 4),
        escalated_runs=round(sent["escalated_runs"] / len(runs), 4),
    )
