"""The eval stage: runs every arm, summarises each one, and stores its runs for the report."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from reactune.agent.outcomes import passes_doing_nothing
from reactune.collection import teacher
from reactune.config.agent import TeacherSettings
from reactune.config.evaluation import ArmName
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.evaluation.arms import Arm, build_arm, can_ask_teacher
from reactune.evaluation.causes import count_causes
from reactune.evaluation.evaluator import EvalMode, Evaluator
from reactune.evaluation.held_out import choose_eval_mode
from reactune.evaluation.live import LiveTasks
from reactune.evaluation.metrics import count_writes, summarise
from reactune.evaluation.shares import without_teachers_successes
from reactune.store.tasks import Task
from reactune.store.trajectories import write_trajectories
from reactune_serve.base.atomic import write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.engines.choice import ENGINES

LOG = "log"
"""The name of the logged runs. They take the teacher's place where its tools cannot be run."""

_MAX_LISTED_TASKS = 20


def evaluate(config: Config, workdir: str | Path | None = None, *, fresh: bool = False) -> Json:
    """Evaluate the work folder's model, and return the figures of each arm.

    Runs that are already stored are reused, unless `fresh` is set.
    """
    work = Workdir(config, workdir)
    with exclusive(work.report), Evaluator(config, work) as evaluator:
        if fresh:
            for name in (*config.eval.arms, config.gate.against, "calibration"):
                work.arm_runs_path(name).unlink(missing_ok=True)
        return evaluate_with(evaluator)


def evaluate_with(evaluator: Evaluator) -> Json:
    """Do what `evaluate` does, for a caller that already has the lock and an evaluator."""
    config, work = evaluator.config, evaluator.work
    eval_mode = choose_eval_mode(config, work, config.eval.split, config.eval.samples)
    runs: dict[str, list[Trajectory]] = {}
    idle = None
    if isinstance(eval_mode, LiveTasks):
        # This comes before any arm runs, because a checker may inspect what the tools changed.
        idle = _score_idle_agent(eval_mode)
    else:
        runs[LOG] = eval_mode.logged_runs()

    arms: Json = {}
    arms_without_teacher: set[str] = set()
    for name in _choose_arms(config, eval_mode):
        arm = build_arm(name, config, work)
        if arm_runs := _get_runs(evaluator, arm, eval_mode, config.eval.alone):
            if not arm.uses_teacher:
                arms_without_teacher.add(name)
                arm_runs = without_teachers_successes(arm_runs)
            runs[name] = arm_runs
            figures = _summarise_arm(arm, arm_runs, config.teacher, config.serve.prefix_caching)
            arms[name] = figures | eval_mode.score(arm_runs)
            if config.gateway.write_tools and isinstance(eval_mode, LiveTasks):
                arms[name] |= count_writes(arm_runs, config.gateway.write_tools)
    if not arms:
        raise InputError("No arm can run. Set teacher.base_url, or add tuned to eval.arms.")

    # The report shows the arms in a fixed order, not in the order in which they ran.
    arms = {name: arms[name] for name in get_args(ArmName) if name in arms}
    references = runs.get("teacher") or runs.get(LOG, [])
    for arm_name, figures in arms.items():
        first_samples = [run for run in runs[arm_name] if not run.sample]
        figures["failures"] = count_causes(
            first_samples, references, alone=arm_name in arms_without_teacher
        )
    result = {
        "version": 1,
        "mode": eval_mode.mode,
        "split": config.eval.split,
        "idle": idle,
        "arms": arms,
    }
    _store(work, result, runs)
    return result


def _store(work: Workdir, result: Json, runs: dict[str, list[Trajectory]]) -> None:
    # Deleted first, so that a kill cannot leave the old figures next to the new runs.
    work.evaluation.unlink(missing_ok=True)
    for name, arm_runs in runs.items():
        write_trajectories(work.last_runs_path(name), arm_runs)
    write_text(work.evaluation, json.dumps(result, indent=2, ensure_ascii=False) + "\n")


def _choose_arms(config: Config, eval_mode: EvalMode) -> list[ArmName]:
    """Return the requested arms that can run, in the order in which to run them.

    The students come before the other open models, because their server may be running already.
    """
    on_tasks = eval_mode.mode == "tasks"
    in_own_loop = eval_mode.mode != "command"
    teacher_answers = isinstance(eval_mode, LiveTasks) and can_ask_teacher(config)
    can_run: dict[ArmName, bool] = {
        "teacher": _has_teacher_arm(config, eval_mode),
        "tuned": True,
        # A script behind the student would be a different teacher from the replayed one.
        "cascade": teacher_answers and not teacher.uses_replay(config.teacher),
        "current": True,
        "base": in_own_loop,
        "no_tools": on_tasks,
        "large": in_own_loop and bool(config.eval.large_model),
    }
    requested = set(config.eval.arms)
    if config.gate.against != "teacher":
        requested.add(config.gate.against)
    return [name for name in can_run if can_run[name] and name in requested]


def _has_teacher_arm(config: Config, eval_mode: EvalMode) -> bool:
    if eval_mode.mode == "tasks":
        return teacher.has_teacher(config.teacher)
    return isinstance(eval_mode, LiveTasks) and can_ask_teacher(config)


def play_teacher(evaluator: Evaluator, eval_mode: EvalMode) -> list[Trajectory]:
    """Return the teacher's runs of the held-out work, or none if it cannot do that work."""
    if not _has_teacher_arm(evaluator.config, eval_mode):
        return []
    arm = build_arm("teacher", evaluator.config, evaluator.work)
    return _get_runs(evaluator, arm, eval_mode, alone=0)


def _get_runs(evaluator: Evaluator, arm: Arm, eval_mode: EvalMode, alone: int) -> list[Trajectory]:
    config = evaluator.config
    if arm.name == "teacher" and eval_mode.mode == "tasks" and teacher.uses_replay(config.teacher):
        assert isinstance(eval_mode, LiveTasks)
        return _read_replayed_runs(config.teacher, arm, eval_mode.tasks)
    return evaluator.play(arm, eval_mode, alone=alone)


def _read_replayed_runs(
    settings: TeacherSettings, arm: Arm, tasks: Sequence[Task]
) -> list[Trajectory]:
    """Return the first run of each task in `teacher.replay`, or no runs if a task is missing."""
    recorded = teacher.read_replayed(settings, arm.agent, tasks)
    # In reverse, so that an earlier run of a task overwrites a later one.
    first_runs = {run.task_id: run for run in reversed(recorded)}
    if len(first_runs) == len(tasks):
        return [run.model_copy(update={"sample": 0}) for run in reversed(first_runs.values())]
    note(
        f"eval: no teacher arm, since {settings.replay} lacks "
        f"{len(tasks) - len(first_runs)} of the {len(tasks)} tasks."
    )
    return []


def _summarise_arm(
    arm: Arm, runs: list[Trajectory], teacher_settings: TeacherSettings, prefix_caching: bool
) -> Json:
    """Return the arm's figures, with the conditions under which they were measured."""
    origin = runs[-1].origin
    scripted = any(run.origin.kind == "reference" for run in runs)
    replayed = (
        arm.name == "teacher" and origin.kind == "model" and teacher.uses_replay(teacher_settings)
    )
    engine, basis = origin.engine or "api", "measured"
    if scripted:
        engine, basis = origin.engine or "reference", "scripted"
    if replayed:
        engine = "replay"
        if not scripted:
            basis = "replayed"
    model = origin.name
    if arm.model and not arm.folder:
        model = arm.model.weights

    figures = {
        "model": model,
        "engine": engine,
        "basis": basis,
        "concurrency": origin.concurrency,
        **summarise(runs, scripted=scripted),
    }
    if arm.model:
        follows_setting = engine in ENGINES and ENGINES[engine].capabilities.prefix_caching_setting
        figures["constrained"] = "structured_outputs" in arm.agent.sampling
        figures["grounded"] = any(arm.agent.grounding.values())
        figures["prefix_caching"] = prefix_caching and follows_setting
        figures["examples"] = len(arm.agent.examples)
    if arm.cascade:
        figures["min_logprob"] = arm.cascade.min_logprob
    return figures


def _score_idle_agent(eval_mode: LiveTasks) -> Json:
    """Count the tasks that an agent passes by calling no tool and giving no real answer."""
    tasks = eval_mode.tasks
    passed = [task.id for task in tasks if passes_doing_nothing(task, eval_mode.environment)]
    if passed:
        note(f"eval: doing nothing passes {len(passed)} tasks, such as {passed[0]}.")
    return {"tasks": len(tasks), "successes": len(passed), "passed": passed[:_MAX_LISTED_TASKS]}
