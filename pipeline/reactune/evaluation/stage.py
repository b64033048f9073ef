"""The eval stage: play every arm, sum each up, and keep its runs for the report."""

import json
from pathlib import Path
from typing import get_args

from reactune.collection import teacher
from reactune.config.evaluation import ArmName
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.evaluation.arms import Arm, build_arm, can_ask_teacher
from reactune.evaluation.causes import count_causes
from reactune.evaluation.evaluator import EvalMode, Evaluator
from reactune.evaluation.held_out import choose_eval_mode
from reactune.evaluation.live import LiveTasks
from reactune.evaluation.metrics import summarise
from reactune.store.tasks import Task
from reactune.store.trajectories import write_trajectories
from reactune_serve.base.atomic import write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.engines.choice import ENGINES

LOG = "log"
"""Names the logged runs, which stand for the teacher where its tools cannot be run."""

_NON_ANSWERS = ("", "I don't know.")


def evaluate(config: Config, workdir: str | Path | None = None, *, fresh: bool = False) -> Json:
    """Evaluate the work folder's model. Unless `fresh`, only runs that are not stored are made."""
    work = Workdir(config, workdir)
    with exclusive(work.report), Evaluator(config, work) as evaluator:
        for name in (*config.eval.arms, config.gate.against, "calibration") if fresh else ():
            work.arm(name).unlink(missing_ok=True)
        return evaluate_in(evaluator)


def evaluate_in(evaluator: Evaluator) -> Json:
    config, work = evaluator.config, evaluator.work
    eval_mode = choose_eval_mode(config, work, config.eval.split, config.eval.samples)
    # Before any arm runs, since a checker may look at what the tools have changed.
    idle = _idle_agent(eval_mode) if isinstance(eval_mode, LiveTasks) else None
    runs = {} if isinstance(eval_mode, LiveTasks) else {LOG: eval_mode.logged()}
    arms: Json = {}
    for wanted in _wanted(config, eval_mode):
        arm = build_arm(wanted, config, work)
        name = arm.name
        if name == "teacher" and eval_mode.mode == "tasks" and teacher.replays(config.teacher):
            assert isinstance(eval_mode, LiveTasks)
            played = _replayed(config, arm, eval_mode)
        else:
            played = evaluator.play(arm, eval_mode, alone=config.eval.alone)
        if played:
            runs[name] = played
            arms[name] = _figures(config, arm, played) | eval_mode.score(played)
    if not arms:
        raise InputError("No arm can run. Set teacher.base_url, or add tuned to eval.arms.")
    arms = {name: arms[name] for name in get_args(ArmName) if name in arms}
    for name in arms:
        first = [run for run in runs[name] if not run.sample]
        arms[name]["failures"] = count_causes(first, runs.get("teacher") or runs.get(LOG, ()))
    work.evaluation.unlink(missing_ok=True)  # It must never stand beside other runs.
    for name, played in runs.items():
        write_trajectories(work.last(name), played)
    result = {"version": 1, "mode": eval_mode.mode, "split": config.eval.split, "idle": idle}
    result["arms"] = arms
    write_text(work.evaluation, json.dumps(result, indent=2, ensure_ascii=False) + "\n")
    return result


def _wanted(config: Config, eval_mode: EvalMode) -> list[ArmName]:
    """Students first, whose server may be running already."""
    runs_agent, own_loop = isinstance(eval_mode, LiveTasks), eval_mode.mode != "command"
    can_ask = runs_agent and can_ask_teacher(config)
    possible: dict[ArmName, bool] = {
        "teacher": can_ask or (eval_mode.mode == "tasks" and teacher.has_teacher(config.teacher)),
        "tuned": True,
        # A script behind the student would be another teacher than the replayed one.
        "cascade": can_ask and not teacher.replays(config.teacher),
        "current": True,
        "base": own_loop,
        "no_tools": eval_mode.mode == "tasks",
        "large": own_loop and bool(config.eval.large_model),
    }
    named = {*config.eval.arms, *({config.gate.against} - {"teacher"})}
    return [name for name, can in possible.items() if can and name in named]


def _replayed(config: Config, arm: Arm, eval_mode: LiveTasks) -> list[Trajectory]:
    runs = teacher.replayed(config.teacher, arm.agent, eval_mode.tasks)
    runs = list({run.task_id: run for run in reversed(runs)}.values())
    if len(runs) == len(eval_mode.tasks):
        return [run.model_copy(update={"sample": 0}) for run in reversed(runs)]
    note(
        f"eval: no teacher arm, since {config.teacher.replay} lacks "
        f"{len(eval_mode.tasks) - len(runs)} of the {len(eval_mode.tasks)} tasks."
    )
    return []


def _figures(config: Config, arm: Arm, runs: list[Trajectory]) -> Json:
    origin, scripted = runs[-1].origin, any(run.origin.kind == "reference" for run in runs)
    replayed = arm.name == "teacher" and origin.kind == "model" and teacher.replays(config.teacher)
    engine = "replay" if replayed else origin.engine or ("reference" if scripted else "api")
    figures = {
        "model": arm.model.weights if arm.model and not arm.folder else origin.name,
        "engine": engine,
        "basis": "scripted" if scripted else "replayed" if replayed else "measured",
        "concurrency": origin.concurrency,
        **summarise(runs, scripted=scripted),
    }
    if arm.model:
        figures["constrained"] = "structured_outputs" in arm.agent.sampling
        follows_setting = engine in ENGINES and ENGINES[engine].capabilities.prefix_caching_setting
        figures["prefix_caching"] = config.serve.prefix_caching and follows_setting
        figures["examples"] = len(arm.agent.examples)
    return figures | ({"min_logprob": arm.cascade.min_logprob} if arm.cascade else {})


def _idle_agent(eval_mode: LiveTasks) -> Json:
    """The tasks that an agent passes by calling no tool and giving no real answer."""

    def passes(answer: str, task: Task) -> bool:
        try:
            return bool(checker and checker(answer, task))
        except Exception:
            return False

    checker = eval_mode.environment.checker
    passed = [t.id for t in eval_mode.tasks if any(passes(answer, t) for answer in _NON_ANSWERS)]
    if passed:
        note(f"eval: doing nothing passes {len(passed)} tasks, such as {passed[0]}.")
    return {"tasks": len(eval_mode.tasks), "successes": len(passed), "passed": passed[:20]}
