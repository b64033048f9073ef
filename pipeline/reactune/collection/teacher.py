"""Gets the teacher's runs: from a live endpoint, a recording, or the reference teacher."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from reactune.agent.build import build_agent
from reactune.agent.loop import Agent, set_outcome
from reactune.agent.policies import ModelPolicy
from reactune.collection import reference
from reactune.collection.runner import Sample, latest, plan, run_planned
from reactune.config.agent import TeacherSettings
from reactune.config.schema import Config
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Origin, Step, Trajectory
from reactune.llm.client import Endpoint
from reactune.store.tasks import Task, read_tasks
from reactune.store.trajectories import appending, read_trajectories
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note


def collect(config: Config, output: str | Path) -> Json:
    """Run the teacher on the training tasks, appending every run to `output`.

    Called again, it runs only what is missing. Returns the counts.
    """
    return summarise(collect_runs(config, Path(output)))


def collect_runs(config: Config, output: Path) -> list[Trajectory]:
    if config.tasks.train is None:
        raise InputError(
            "There are no tasks to collect on. Set tasks.train to a JSONL or CSV file."
        )
    tasks = read_tasks(config.tasks.train)[: config.collect.limit]
    samples = config.collect.samples
    agent = teacher_agent(config, samples)
    if not replays(config.teacher):
        return run_teacher(config, agent, tasks, output, samples)
    runs = replayed(config.teacher, agent, tasks)
    with appending(output) as append:
        stored = {run.id for run in read_trajectories(output)}
        for run in runs:
            if run.id not in stored:
                append(run)
    solved = {run.task_id for run in runs if run.outcome == "success"}
    note(f"collect: replayed {len(runs)} recorded runs, which solve {len(solved)} tasks.")
    if config.teacher.reference:
        unsolved = [task for task in tasks if task.id not in solved]
        runs += run_teacher(config, agent, unsolved, output, 1)
    return runs


def summarise(runs: Sequence[Trajectory]) -> Json:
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
    temperature = config.teacher.temperature
    if temperature is None:
        temperature = 0.7 if samples > 1 else 0
    return build_agent(config, sampling={"temperature": temperature, **config.teacher.extra})


def has_teacher(settings: TeacherSettings) -> bool:
    return bool(settings.base_url or settings.replay or settings.reference)


def replays(settings: TeacherSettings) -> bool:
    return settings.replay is not None and not settings.base_url


def replayed(settings: TeacherSettings, agent: Agent, tasks: Sequence[Task]) -> list[Trajectory]:
    """The recorded runs of these tasks, judged by today's checker."""
    assert settings.replay
    asked = {(task.id, task.question): task for task in tasks}
    runs = [r for r in read_trajectories(settings.replay) if (r.task_id, r.question) in asked]
    for run in runs:
        _update(run, asked[str(run.task_id), run.question], agent)
    return runs


def _update(run: Trajectory, task: Task, agent: Agent) -> None:
    """The checker, the answer and the group may have changed since a run was stored."""
    set_outcome(run, task, agent.environment)
    run.group = task.group or run.group


def live_endpoint(settings: TeacherSettings) -> Endpoint:
    if not settings.base_url:
        raise InputError("There is no teacher. Set teacher.base_url and teacher.model.")
    return Endpoint(
        settings.base_url,
        settings.model,
        api_key_env=settings.api_key_env,
        thinking=settings.thinking,
        retries=settings.retries,
        max_wait_s=settings.max_wait_s,
        request_timeout_s=settings.request_timeout_s,
    )


def scripted(settings: TeacherSettings) -> bool:
    return settings.reference and not settings.base_url


def teacher_endpoint(settings: TeacherSettings, agent: Agent, tasks: Sequence[Task]) -> Endpoint:
    if scripted(settings):
        return reference.reference_endpoint(agent, tasks)
    return live_endpoint(settings)


def teacher_name(settings: TeacherSettings) -> str:
    async def ask() -> str:
        async with live_endpoint(settings) as endpoint:
            return await endpoint.model_name()

    return reference.NAME if scripted(settings) else settings.model or asyncio.run(ask())


def teacher_origin(config: Config, agent: Agent, name: str) -> Origin:
    return Origin(
        kind="reference" if scripted(config.teacher) else "model",
        name=name,
        dialect=agent.dialect.name,
        concurrency=config.collect.concurrency,
    )


def plan_collection(
    config: Config, agent: Agent, name: str, tasks: Sequence[Task], samples: int
) -> dict[str, Sample]:
    """Resolved paths stay out of the ids, so that nothing is paid for again after a move."""
    searching = config.knowledge.model_dump(exclude={"folder", "index"}, exclude_defaults=True)
    setup = fingerprint([name, config.environment.model_extra, searching])
    return plan(agent, setup, tasks, samples, sees_gold=scripted(config.teacher))


def run_teacher(
    config: Config, agent: Agent, tasks: Sequence[Task], output: Path, samples: int
) -> list[Trajectory]:
    endpoint = teacher_endpoint(config.teacher, agent, tasks)

    async def run() -> list[Trajectory]:
        async with endpoint:
            name = await endpoint.model_name()
            origin = teacher_origin(config, agent, name)
            planned = plan_collection(config, agent, name, tasks, samples)
            cut_short = _cut_short(agent, output)

            async def play(key: str) -> Trajectory:
                task, sample = planned[key]
                run = await agent.run(ModelPolicy(agent, endpoint), task, cut_short.get(key, ()))
                return run.model_copy(update={"sample": sample})

            keys = {key: key for key in planned}
            return await run_planned(keys, play, output, origin, agent.budget, None, cut_short)

    runs = asyncio.run(run())
    by_id = {task.id: task for task in tasks}
    for stored in runs:
        _update(stored, by_id[str(stored.task_id)], agent)
    return runs


def _cut_short(agent: Agent, output: Path) -> dict[str, list[Step]]:
    """The runs that today's limits would not have stopped, each with the steps to go on from."""
    runs, timeout_s = latest(output).values(), agent.settings.timeout_s
    stopped = (run for run in runs if run.stopped in ("budget", "run_budget"))
    paid_for = {run.id: run.steps for run in stopped if agent.budget.for_task(run).used < 1}
    late = (run for run in runs if run.stopped == "timeout" and (run.seconds or 0) < timeout_s)
    return paid_for | {run.id: [] for run in late}
