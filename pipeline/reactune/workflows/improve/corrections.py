"""Has the teacher take a student's attempt over, twice.

A correction starts just before the first bad step, and shows what to do instead. A recovery starts
just after it, and shows what to do once it has happened. A wrong answer without any sign of a
fault has only a correction, from the start.
"""

import asyncio
from collections.abc import Iterator, Sequence
from pathlib import Path

from reactune.agent.escalation import meaning
from reactune.agent.loop import set_outcome
from reactune.agent.policies import ModelPolicy
from reactune.collection.runner import run_planned
from reactune.collection.teacher import (
    teacher_agent,
    teacher_endpoint,
    teacher_name,
    teacher_origin,
)
from reactune.config.schema import Config
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Trajectory
from reactune.formatting.batches import BRANCH
from reactune.store.tasks import Task
from reactune.workflows.improve.mistakes import is_rehearsed, mask_mistakes, mistakes

Takeover = tuple[Trajectory, int]
"""An attempt, and how many of its steps stand."""


def lessons_of(
    attempts: Sequence[Trajectory], tasks: Sequence[Task], config: Config, output: Path
) -> Iterator[tuple[str, Trajectory]]:
    """The runs to train on, each with its kind. The teacher's are stored in `output`."""
    taught = _take_over(attempts, tasks, config, output)
    for attempt in attempts:
        if correction := taught.get((attempt.id, "corrections")):
            _note_rival(correction, attempt)
            yield "corrections", correction
        if recovery := taught.get((attempt.id, "recoveries")):
            yield "recoveries", mask_mistakes(recovery, config)
        elif attempt.outcome == "success" and any(mistakes(attempt, config)):
            yield "own_recoveries", mask_mistakes(attempt, config)
        elif attempt.outcome == "success" and is_rehearsed(attempt, config):
            yield "rehearsed", attempt


def _takeovers(attempt: Trajectory, config: Config) -> dict[str, int]:
    first = next((number for number, _ in mistakes(attempt, config)), None)
    if attempt.outcome is None or (first is None and attempt.outcome != "failure"):
        return {}
    if first is None:
        return {"corrections": 0}
    step = attempt.steps[first]
    has_results = step.answer is None and all(call.observation is not None for call in step.calls)
    recovers = has_results and attempt.outcome != "success"
    return {"corrections": first} | ({"recoveries": first + 1} if recovers else {})


def _take_over(
    attempts: Sequence[Trajectory], tasks: Sequence[Task], config: Config, output: Path
) -> dict[tuple[str, str], Trajectory]:
    agent, name = teacher_agent(config), teacher_name(config.teacher)
    by_id, setup = {task.id: task for task in tasks}, fingerprint([name, agent.opening()])
    wanted = [(a, kind, keep) for a in attempts for kind, keep in _takeovers(a, config).items()]
    planned = {f"{a.id}{BRANCH}{kind}-{setup}": (a, keep) for a, kind, keep in wanted}
    origin = teacher_origin(config, agent, name)

    async def teach() -> list[Trajectory]:
        async with teacher_endpoint(config.teacher, agent, tasks) as endpoint:

            async def play(takeover: Takeover) -> Trajectory:
                attempt, keep = takeover
                task = by_id[str(attempt.task_id)]
                return await agent.run(ModelPolicy(agent, endpoint), task, attempt.steps[:keep])

            return await run_planned(planned, play, output, origin, agent.budget, "takeovers")

    runs = asyncio.run(teach()) if planned else []
    for run in runs:
        set_outcome(run, by_id[str(run.task_id)], agent.environment)
    return {(a.id, kind): run for (a, kind, _), run in zip(wanted, runs, strict=True)}


def _note_rival(correction: Trajectory, attempt: Trajectory) -> None:
    """Where the two part, keep what the student said, as the gateway does in an escalation."""
    for ours, theirs in zip(correction.steps, attempt.steps, strict=False):
        if theirs.malformed or meaning(ours) != meaning(theirs):
            assert ours.exchange and theirs.exchange
            ours.exchange.escalation = {"reason": "wrong", "student_reply": theirs.exchange.reply}
            return
