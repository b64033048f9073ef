"""Gets the teacher's runs: from a live endpoint, a recording, or the reference teacher."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from reactune.agent.build import build_agent
from reactune.agent.environment import Environment
from reactune.agent.loop import Agent
from reactune.agent.outcomes import set_outcome
from reactune.agent.policies import ModelPolicy
from reactune.agent.states import require_repeatable
from reactune.collection import reference
from reactune.collection.runner import Sample, plan_runs, read_latest, run_planned
from reactune.config.agent import TeacherSettings
from reactune.config.schema import Config
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Origin, Step, Trajectory
from reactune.llm.client import Endpoint
from reactune.store.tasks import Task, read_tasks
from reactune.store.trajectories import appending, read_trajectories
from reactune.tools.base import mark_timed_out
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note

# With several samples of a task, the runs should differ.
_SAMPLING_TEMPERATURE = 0.7


def collect(config: Config, output: str | Path) -> Json:
    """Run the teacher on the training tasks, appending every run to `output`.

    Return the counts of the outcomes. A second call runs only what is missing.
    """
    return _count_outcomes(collect_runs(config, Path(output)))


def collect_runs(config: Config, output: Path) -> list[Trajectory]:
    """Collect as `collect` does, but return the runs themselves."""
    if config.tasks.train is None:
        raise InputError(
            "There are no tasks to collect on. Set tasks.train to a JSONL or CSV file."
        )
    tasks = read_tasks(config.tasks.train, config.tasks.fields)[: config.collect.limit]
    samples = config.collect.samples
    agent = teacher_agent(config, samples)
    if not uses_replay(config.teacher):
        return run_teacher(config, agent, tasks, output, samples)
    runs = read_replayed(config.teacher, agent, tasks)
    _append_new(runs, output)
    solved = {run.task_id for run in runs if run.outcome == "success"}
    note(f"collect: replayed {len(runs)} recorded runs, which solve {len(solved)} tasks.")
    if config.teacher.reference:
        unsolved = [task for task in tasks if task.id not in solved]
        runs += run_teacher(config, agent, unsolved, output, 1)
    return runs


def _append_new(runs: Sequence[Trajectory], output: Path) -> None:
    with appending(output) as append:
        stored_ids = {run.id for run in read_trajectories(output)}
        for run in runs:
            if run.id not in stored_ids:
                append(run)


def _count_outcomes(runs: Sequence[Trajectory]) -> Json:
    outcomes = [run.outcome for run in runs]
    return {
        "trajectories": len(runs),
        "successful": outcomes.count("success"),
        "failed": outcomes.count("failure"),
        "unverified": outcomes.count("unverified"),
        "errors": outcomes.count(None),
        "reference": sum(run.origin.kind == "reference" for run in runs),
    }


def teacher_agent(config: Config, samples: int = 1) -> Agent:
    """Return the agent with the teacher's sampling settings, for `samples` runs of each task."""
    temperature = config.teacher.temperature
    if temperature is None:
        temperature = _SAMPLING_TEMPERATURE if samples > 1 else 0
    return build_agent(config, sampling={"temperature": temperature, **config.teacher.extra})


def has_teacher(settings: TeacherSettings) -> bool:
    """Return whether any teacher is set: live, recorded or scripted."""
    return bool(settings.base_url or settings.replay or settings.reference)


def uses_replay(settings: TeacherSettings) -> bool:
    """Return whether runs come from a recording. A live teacher takes priority."""
    return settings.replay is not None and not settings.base_url


def read_replayed(
    settings: TeacherSettings, agent: Agent, tasks: Sequence[Task]
) -> list[Trajectory]:
    """Return the recorded runs of these tasks, scored again by the current checker."""
    assert settings.replay
    tasks_by_id = {task.id: task for task in tasks}
    runs = []
    for run in read_trajectories(settings.replay):
        task = tasks_by_id.get(str(run.task_id))
        if task and run.user_texts[: len(task.user_texts)] == task.user_texts:
            _rescore(run, task, agent.environment)
            runs.append(run)
    return runs


def _rescore(run: Trajectory, task: Task, environment: Environment) -> None:
    """Update a stored run: its checker, expected answer or group may have changed since."""
    set_outcome(run, task, environment)
    run.group = task.group or run.group


def live_endpoint(settings: TeacherSettings) -> Endpoint:
    """Return a client for `teacher.base_url`. Raise `InputError` if that is not set."""
    if not settings.base_url:
        raise InputError("There is no teacher. Set teacher.base_url and teacher.model.")
    limit_setting = "agent.max_tokens"
    for name in ("max_tokens", "max_completion_tokens"):
        if name in settings.extra:
            limit_setting = f"{name} in teacher.extra"
    return Endpoint(
        settings.base_url,
        settings.model,
        api_key_env=settings.api_key_env,
        thinking=settings.thinking,
        retries=settings.retries,
        max_wait_s=settings.max_wait_s,
        request_timeout_s=settings.request_timeout_s,
        limit_setting=limit_setting,
    )


def uses_reference(settings: TeacherSettings) -> bool:
    """Return whether the reference teacher answers requests. A live teacher takes priority."""
    return settings.reference and not settings.base_url


def teacher_endpoint(settings: TeacherSettings, agent: Agent, tasks: Sequence[Task]) -> Endpoint:
    """Return the live teacher's endpoint, or that of the reference teacher for `tasks`."""
    if uses_reference(settings):
        return reference.reference_endpoint(agent, tasks)
    return live_endpoint(settings)


def teacher_name(settings: TeacherSettings) -> str:
    """Return the teacher's model name. If the settings have none, ask the endpoint."""

    async def fetch_name() -> str:
        async with live_endpoint(settings) as endpoint:
            return await endpoint.model_name()

    if uses_reference(settings):
        return reference.NAME
    return settings.model or asyncio.run(fetch_name())


def teacher_origin(settings: TeacherSettings, agent: Agent, name: str, concurrency: int) -> Origin:
    """Return the origin that is stored with each of the teacher's runs."""
    return Origin(
        kind="reference" if uses_reference(settings) else "model",
        name=name,
        dialect=agent.dialect.name,
        concurrency=concurrency,
    )


def plan_collection(
    config: Config, agent: Agent, name: str, tasks: Sequence[Task], samples: int
) -> dict[str, Sample]:
    """Return the samples for the teacher to run, each under the id of its run.

    The ids include no resolved path, so that nothing is paid for again after a project moves.
    """
    knowledge = config.knowledge.model_dump(exclude={"folder", "index"}, exclude_defaults=True)
    setup = fingerprint([name, config.environment.model_extra, knowledge])
    return plan_runs(agent, setup, tasks, samples, sees_gold=uses_reference(config.teacher))


def run_teacher(
    config: Config, agent: Agent, tasks: Sequence[Task], output: Path, samples: int
) -> list[Trajectory]:
    """Run the teacher `samples` times on each task, and resume from the runs in `output`."""
    if samples > 1:
        require_repeatable(agent.environment, agent.write_tools, "With collect.samples, collection")
    endpoint = teacher_endpoint(config.teacher, agent, tasks)
    policy = ModelPolicy(agent, endpoint)

    async def run_all() -> list[Trajectory]:
        async with endpoint:
            name = await endpoint.model_name()
            origin = teacher_origin(config.teacher, agent, name, config.collect.concurrency)
            planned = plan_collection(config, agent, name, tasks, samples)
            resumable = _find_resumable(agent, output)

            async def run_one(run_id: str) -> Trajectory:
                task, number = planned[run_id]
                run = await agent.run(policy, task, resumable.get(run_id, ()))
                return run.model_copy(update={"sample": number})

            run_ids = {run_id: run_id for run_id in planned}
            return await run_planned(
                run_ids, run_one, output, origin, agent.budget, unfinished=resumable
            )

    runs = asyncio.run(run_all())
    tasks_by_id = {task.id: task for task in tasks}
    for run in runs:
        _rescore(run, tasks_by_id[str(run.task_id)], agent.environment)
    return runs


def _find_resumable(agent: Agent, output: Path) -> dict[str, list[Step]]:
    """Find the stored runs that the current limits would not have stopped.

    Return the steps to continue from, by run id. A run that a budget stopped keeps the steps that
    were paid for. A run that timed out or met an outage starts again, unless it has written.
    """
    resumable: dict[str, list[Step]] = {}
    for run in read_latest(output).values():
        has_more_time = run.stopped == "timeout" and (run.seconds or 0) < agent.settings.timeout_s
        if run.stopped in ("budget", "run_budget") and not agent.budget.for_task(run).exhausted:
            resumable[run.id] = run.steps
        elif has_more_time or run.stopped == "error":
            resumable[run.id] = _steps_with_writes(agent, run)
    return resumable


def _steps_with_writes(agent: Agent, run: Trajectory) -> list[Step]:
    """Return the run's steps if a new start would repeat a write, and otherwise none."""
    writes = [call for call in run.calls if call.tool in agent.write_tools]
    if agent.environment.state or not writes:
        return []
    for call in writes:
        if call.observation is None:  # The run ended while it waited for this call.
            mark_timed_out(call, agent.settings.timeout_s)
    return run.steps
