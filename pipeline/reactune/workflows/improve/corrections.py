"""Has the teacher take over a student's attempt, in up to two places.

A correction starts just before the first bad step, and shows what to do instead. A recovery starts
just after it, and shows what to do once the mistake is made. If the answer is wrong but no step
shows a mistake, there is only a correction, from the start.
"""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reactune.agent.loop import Agent
from reactune.agent.outcomes import set_outcome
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
from reactune.workflows.improve.lessons import (
    Lesson,
    attach_student_reply,
    find_mistakes,
    is_rehearsed,
    mask_mistakes,
)
from reactune_serve.gateway.settings import GatewaySettings


@dataclass(frozen=True)
class _Takeover:
    """A place in a student's attempt from which the teacher continues."""

    attempt: Trajectory
    kind: str
    """The kind of lesson: `corrections` or `recoveries`."""
    kept_steps: int
    """How many of the student's steps stay in the run."""


def for_attempts(student: Agent) -> Agent:
    """Return the student's agent as it should attempt the tasks of a round.

    It stops at its first error, because the teacher takes over there. It has no grounding, which
    would hide the invented values that the student must learn not to write.
    """
    limits = student.settings.model_copy(update={"max_format_errors": 0, "max_tool_errors": 0})
    return replace(student, settings=limits, grounding={})


def lessons_from_attempts(
    attempts: Sequence[Trajectory], tasks: Sequence[Task], config: Config, output: Path
) -> Iterator[Lesson]:
    """Yield the lessons that the student's attempts give. The teacher's runs go to `output`."""
    gateway = config.gateway
    takeovers = [takeover for attempt in attempts for takeover in _plan_takeovers(attempt, gateway)]
    teacher_runs = _run_takeovers(takeovers, tasks, config, output)
    for attempt in attempts:
        if correction := teacher_runs.get((attempt.id, "corrections")):
            attach_student_reply(correction, attempt)
            yield Lesson("corrections", correction)
        if recovery := teacher_runs.get((attempt.id, "recoveries")):
            yield Lesson("recoveries", mask_mistakes(recovery, gateway))
        elif attempt.outcome == "success":
            if find_mistakes(attempt, gateway):
                yield Lesson("own_recoveries", mask_mistakes(attempt, gateway))
            elif is_rehearsed(attempt, config.improve.own_share):
                yield Lesson("rehearsed", attempt)


def _plan_takeovers(attempt: Trajectory, gateway: GatewaySettings) -> list[_Takeover]:
    if attempt.outcome is None:
        return []
    mistakes = find_mistakes(attempt, gateway)
    if not mistakes:
        if attempt.outcome == "failure":
            return [_Takeover(attempt, "corrections", kept_steps=0)]
        return []
    first_bad = min(mistakes)
    takeovers = [_Takeover(attempt, "corrections", kept_steps=first_bad)]
    step = attempt.steps[first_bad]
    can_continue = step.answer is None and all(call.observation is not None for call in step.calls)
    if can_continue and attempt.outcome != "success":
        takeovers.append(_Takeover(attempt, "recoveries", kept_steps=first_bad + 1))
    return takeovers


def _run_takeovers(
    takeovers: Sequence[_Takeover], tasks: Sequence[Task], config: Config, output: Path
) -> dict[tuple[str, str], Trajectory]:
    """Return the teacher's runs by attempt id and kind. Runs stored in `output` are reused."""
    agent, name = teacher_agent(config), teacher_name(config.teacher)
    if not takeovers:
        return {}
    tasks_by_id = {task.id: task for task in tasks}
    setup = fingerprint([name, agent.base_request()])
    jobs = {f"{each.attempt.id}{BRANCH}{each.kind}-{setup}": each for each in takeovers}
    origin = teacher_origin(config.teacher, agent, name, config.collect.concurrency)

    async def run_all() -> list[Trajectory]:
        async with teacher_endpoint(config.teacher, agent, tasks) as endpoint:

            async def run_one(takeover: _Takeover) -> Trajectory:
                task = tasks_by_id[str(takeover.attempt.task_id)]
                history = takeover.attempt.steps[: takeover.kept_steps]
                return await agent.run(ModelPolicy(agent, endpoint), task, history)

            return await run_planned(jobs, run_one, output, origin, agent.budget, "takeovers")

    result = {}
    for takeover, run in zip(takeovers, asyncio.run(run_all()), strict=True):
        set_outcome(run, tasks_by_id[str(run.task_id)], agent.environment)
        result[takeover.attempt.id, takeover.kind] = run
    return result
