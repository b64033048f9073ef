"""Plays many runs at once and stores each as it ends, so that a kill loses no finished one."""

import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from reactune.agent.budget import Budget, BudgetError
from reactune.agent.loop import Agent
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Origin, Trajectory
from reactune.llm.client import EndpointError
from reactune.parallel.concurrency import concurrently
from reactune.store.tasks import Task
from reactune.store.trajectories import appending, read_trajectories
from reactune_serve.base.progress import meter, note

Job = TypeVar("Job")
Sample = tuple[Task, int]

_ERRORS_IN_A_ROW = 10


def plan(
    agent: Agent, model: str, tasks: Sequence[Task], samples: int = 1, *, sees_gold: bool = False
) -> dict[str, Sample]:
    """Give each run an id from all that shapes it, so that a changed setting runs afresh."""

    def seen(task: Task) -> list[object]:
        return [task.id, task.question, task.data, *([task.gold, task.answer] if sees_gold else ())]

    limits = agent.settings.model_dump(
        include={"max_steps", "max_format_errors", "max_tool_errors", "max_tool_chars"}
    )
    limits |= {"give_up_on_repeat": True} if agent.settings.give_up_on_repeat else {}
    tools = [spec.model_dump() for spec in agent.specs]
    setup = fingerprint(
        [model, agent.opening(), tools, limits, agent.environment.context is not None]
    )
    return {
        fingerprint([setup, *seen(task), sample]): (task, sample)
        for task in tasks
        for sample in range(samples)
    }


def finished(path: Path) -> dict[str, Trajectory]:
    """The runs in `path` by id, but for those that the infrastructure failed."""
    return {key: run for key, run in latest(path).items() if run.outcome is not None}


def latest(path: Path) -> dict[str, Trajectory]:
    """The last run of each id."""
    if not path.exists():
        return {}
    with appending(path):  # It drops the line that a kill may have torn.
        return {run.id: run for run in read_trajectories(path)}


def player(
    run_task: Callable[[Task], Awaitable[Trajectory]],
) -> Callable[[Sample], Awaitable[Trajectory]]:
    async def play(sample: Sample) -> Trajectory:
        run = await run_task(sample[0])
        run.sample = sample[1]
        return run

    return play


async def run_planned(
    planned: Mapping[str, Job],
    play: Callable[[Job], Awaitable[Trajectory]],
    output: Path,
    origin: Origin,
    budget: Budget,
    label: str | None = None,
    unfinished: Collection[str] = (),
) -> list[Trajectory]:
    """Append the planned runs that `output` lacks or that are `unfinished`, and return all of them
    in the plan's order."""
    label = label or origin.name
    with appending(output) as append:
        stored = {run.id: run for run in read_trajectories(output) if run.id in planned}
        budget.recall(stored.values())
        runs = {k: r for k, r in stored.items() if r.outcome is not None and k not in unfinished}
        if runs:
            note(f"{label}: {len(runs)} of {len(planned)} runs are already in {output}.")
        right = sum(run.outcome == "success" for run in runs.values())
        # What failed before, as a task that a content filter refuses will, shows no new outage.
        errors_in_a_row, failed_before = 0, stored.keys() if runs else ()

        async def run_one(key: str) -> None:
            nonlocal right, errors_in_a_row
            if budget.total.used >= 1:
                return
            budget.counted.add(key)
            started, run = round(time.time(), 3), await play(planned[key])
            run.id, run.origin, run.started = key, origin, started
            append(run)
            if run.stopped == "run_budget":
                return
            runs[key] = run
            right += run.outcome == "success"
            progress.advance(f"{right} right")
            if run.outcome is not None:
                errors_in_a_row = 0
            elif key not in failed_before:
                errors_in_a_row += 1
            if errors_in_a_row >= min(_ERRORS_IN_A_ROW, len(planned)):
                raise EndpointError(f"{label} fails every request: {run.error}.")

        try:
            with meter(label, len(planned), len(runs)) as progress:
                pending = [key for key in planned if key not in runs]
                await concurrently(run_one, pending, origin.concurrency or 1)
        except EndpointError as error:
            done = sum(run.outcome is not None for run in runs.values())
            kept = f" {done} finished runs are kept in {output}; run again to resume."
            raise EndpointError(f"{error}{kept if done else ''}") from None
    if len(runs) < len(planned):
        raise BudgetError(
            f"Stopped at {budget.total.describe()}. {len(runs)} of {len(planned)} runs are done "
            f"and kept in {output}. Raise the budget and run again to go on."
        )
    return [runs[key] for key in planned]
