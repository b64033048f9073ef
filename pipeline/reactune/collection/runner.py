"""Does many runs at once. Each is stored as it ends, so a killed command loses no finished run."""

import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from reactune.agent.budget import Budget, BudgetError
from reactune.agent.loop import Agent
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Origin, Trajectory
from reactune.llm.client import EndpointError
from reactune.parallel.concurrency import run_concurrently
from reactune.store.tasks import Task
from reactune.store.trajectories import appending, read_trajectories
from reactune_serve.base.progress import meter, note

Job = TypeVar("Job")
Sample = tuple[Task, int]
"""A task, and the number of one attempt at it."""

_MAX_ERRORS_IN_A_ROW = 10


def plan_runs(
    agent: Agent, model: str, tasks: Sequence[Task], samples: int = 1, *, sees_gold: bool = False
) -> dict[str, Sample]:
    """Return the samples to run, each under the id of its run.

    The id hashes everything that shapes the run, so a changed setting leads to new runs.
    `sees_gold` is for a scripted teacher, whose runs also depend on `gold` and `answer`.
    """
    limits = agent.settings.model_dump(
        include={"max_steps", "max_format_errors", "max_tool_errors", "max_tool_chars"}
    )
    if agent.settings.give_up_on_repeat:
        limits["give_up_on_repeat"] = True
    tools = [spec.model_dump() for spec in agent.specs]
    has_context = agent.environment.context is not None
    setup = fingerprint([model, agent.base_request(), tools, limits, has_context])
    planned = {}
    for task in tasks:
        inputs = task.inputs
        if sees_gold:
            inputs += [task.gold, task.answer]
        for number in range(samples):
            planned[fingerprint([setup, *inputs, number])] = (task, number)
    return planned


def read_finished(path: Path) -> dict[str, Trajectory]:
    """Return the runs in `path` by id, except those that have no outcome, as after an outage."""
    return {run_id: run for run_id, run in read_latest(path).items() if run.outcome is not None}


def read_latest(path: Path) -> dict[str, Trajectory]:
    """Return the last run of each id in `path`. A missing file has none."""
    if not path.exists():
        return {}
    with appending(path):  # This drops a last line that a killed command left incomplete.
        return {run.id: run for run in read_trajectories(path)}


def sample_runner(
    run_task: Callable[[Task], Awaitable[Trajectory]],
) -> Callable[[Sample], Awaitable[Trajectory]]:
    """Wrap `run_task` so that it takes a `Sample`, and writes the sample's number into the run."""

    async def run_sample(sample: Sample) -> Trajectory:
        task, number = sample
        run = await run_task(task)
        run.sample = number
        return run

    return run_sample


async def run_planned(
    planned: Mapping[str, Job],
    play: Callable[[Job], Awaitable[Trajectory]],
    output: Path,
    origin: Origin,
    budget: Budget,
    label: str | None = None,
    unfinished: Collection[str] = (),
) -> list[Trajectory]:
    """Do the planned runs that `output` lacks, append them, and return all in the plan's order.

    `planned` maps each run's id to the value that `play` needs to do it. A stored run is done again
    if it has no outcome or its id is in `unfinished`. Raise `BudgetError` if the budget runs out,
    and `EndpointError` if the endpoint keeps failing.
    """
    label = label or origin.name
    with appending(output) as append:
        stored = {run.id: run for run in read_trajectories(output) if run.id in planned}
        budget.add_stored_runs(stored.values())
        runs = {
            run_id: run
            for run_id, run in stored.items()
            if run.outcome is not None and run_id not in unfinished
        }
        outages = _OutageDetector(label, limit=min(_MAX_ERRORS_IN_A_ROW, len(planned)))
        if runs:
            note(f"{label}: {len(runs)} of {len(planned)} runs are already in {output}.")
            outages.ignored_ids = stored.keys()
        successes = sum(run.outcome == "success" for run in runs.values())

        async def run_one(run_id: str) -> None:
            nonlocal successes
            if budget.total.exhausted:
                return
            budget.counted_run_ids.add(run_id)
            started = round(time.time(), 3)
            run = await play(planned[run_id])
            run.id, run.origin, run.started = run_id, origin, started
            append(run)
            if run.stopped == "run_budget":
                return
            runs[run_id] = run
            if run.outcome == "success":
                successes += 1
            progress.advance(f"{successes} right")
            outages.check(run)

        at_once = origin.concurrency or 1
        try:
            with meter(label, len(planned), len(runs), at_once) as progress:
                pending = [run_id for run_id in planned if run_id not in runs]
                await run_concurrently(run_one, pending, at_once)
        except EndpointError as error:
            message = str(error)
            if kept := sum(run.outcome is not None for run in runs.values()):
                message += f" {kept} finished runs are kept in {output}; run again to resume."
            raise EndpointError(message) from None
    if len(runs) < len(planned):
        raise BudgetError(
            f"Stopped at {budget.total.describe()}. {len(runs)} of {len(planned)} runs are done "
            f"and kept in {output}. Raise the budget and run again to go on."
        )
    return [runs[run_id] for run_id in planned]


@dataclass
class _OutageDetector:
    """Stops the command once `limit` runs in a row have ended in an infrastructure error."""

    label: str
    limit: int
    ignored_ids: Collection[str] = ()
    """Runs that were tried before, while others finished. If one fails again, that shows no
    outage: a content filter may refuse its task every time."""
    errors_in_a_row: int = 0

    def check(self, run: Trajectory) -> None:
        if run.outcome is not None:
            self.errors_in_a_row = 0
        elif run.id not in self.ignored_ids:
            self.errors_in_a_row += 1
        if self.errors_in_a_row >= self.limit:
            raise EndpointError(f"{self.label} fails every request: {run.error}.")
