"""Finds lessons with no teacher: the student's own successes, and those that a search finds."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from reactune.agent.loop import Agent
from reactune.agent.outcomes import passes_doing_nothing
from reactune.core.trajectory import Trajectory
from reactune.dialects.conversation import preamble
from reactune.evaluation.arms import Arm
from reactune.evaluation.evaluator import Evaluator
from reactune.evaluation.live import LiveTasks
from reactune.store.tasks import Task
from reactune.workflows.improve.lessons import Lesson, attach_student_reply
from reactune.workflows.improve.search import SearchTasks
from reactune_serve.base.errors import InputError
from reactune_serve.base.progress import note


def learn_alone(
    evaluator: Evaluator, student: Arm, tasks: Sequence[Task], attempts_path: Path, found_path: Path
) -> tuple[list[Trajectory], list[Lesson]]:
    """Have the student attempt the tasks, and search where it fails. Return attempts and lessons.

    A task that doing nothing passes is not searched, because any useless branch would pass it.
    """
    config = evaluator.config
    _require_known_prompt(student.agent)
    # A run stops at its first error, so a success has no bad step. A grammar for the whole reply
    # is left out, because it cannot start in the middle of one.
    limits = {"max_format_errors": 0, "max_tool_errors": 0}
    agent = replace(
        student.agent,
        settings=student.agent.settings.model_copy(update=limits),
        sampling={"temperature": 0, "logprobs": True},
        second_guesses=0,
    )

    def play(name: str, mode: LiveTasks, output: Path) -> list[Trajectory]:
        arm = replace(student, name=name, agent=agent)
        return evaluator.play(arm, mode, concurrency=config.improve.concurrency, output=output)

    attempts = play("attempts", LiveTasks(config, tasks), attempts_path)
    idle_ids = {task.id for task in tasks if passes_doing_nothing(task, agent.environment)}
    failed = {run.task_id: run for run in attempts if run.outcome == "failure"}
    unsolved = [task for task in tasks if task.id in failed and task.id not in idle_ids]
    found = []
    if unsolved and config.improve.branches:
        searched = play("search", SearchTasks(config, unsolved), found_path)
        found = [run for run in searched if run.outcome == "success"]
        note(f"improve: the search solved {len(found)} of {len(unsolved)} failed tasks.")
    for run in found:
        attach_student_reply(run, failed[run.task_id])

    successes = [run for run in attempts if run.outcome == "success"]
    rehearsed = choose_rehearsed(
        successes, idle_ids, len(found), len(tasks), config.improve.own_share
    )
    lessons = [Lesson("found", run) for run in found]
    return attempts, lessons + [Lesson("rehearsed", run) for run in rehearsed]


def _require_known_prompt(agent: Agent) -> None:
    """Refuse before the search, because runs with an unknown prompt cannot become examples."""
    if not agent.view or not agent.view.absorbs:
        return
    _, match = agent.view.own_opening(
        preamble(agent.dialect, agent.settings.instructions, agent.specs)
    )
    if not match:
        raise InputError(
            "The student was trained with another prompt or other tools than this config has. "
            "Set agent.instructions and environment as they were in its runs."
        )


def choose_rehearsed(
    successes: Sequence[Trajectory],
    idle_ids: Collection[str],
    found_count: int,
    task_count: int,
    share: float,
) -> list[Trajectory]:
    """Return the `share` of the student's successes of which it was least sure.

    A weak student succeeds mostly where doing nothing is right, and would learn to do nothing. So
    such runs are never a larger part of the lessons than their tasks are of all the tasks.
    """
    least_sure = sorted(successes, key=_confidence)[: math.ceil(share * len(successes))]
    active = [run for run in least_sure if run.task_id not in idle_ids]
    idle = [run for run in least_sure if run.task_id in idle_ids]
    idle_per_active = len(idle_ids) / max(task_count - len(idle_ids), 1)
    return active + idle[: int(idle_per_active * (len(active) + found_count))]


def _confidence(run: Trajectory) -> float:
    """Return that of the least sure call. An answer can be worded in many ways."""
    steps = [step for step in run.steps if step.calls] or run.steps
    return min(step.confidence or 0 for step in steps)
