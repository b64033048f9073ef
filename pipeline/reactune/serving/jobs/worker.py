"""Runs a job until it ends or has to wait, and turns what happens into events."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace

from reactune.agent.build import build_agent
from reactune.agent.cached_model import CachedModel
from reactune.agent.loop import Agent
from reactune.agent.policies import ModelPolicy
from reactune.agent.student import require_own_dialect, student_endpoint, tuned_agent
from reactune.collection.teacher import live_endpoint, teacher_agent
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Step, Trajectory
from reactune.llm.cache import ReplyCache
from reactune.llm.client import Endpoint
from reactune.serving.jobs.store import Job, JobStore
from reactune.serving.servers import ServerPool
from reactune.store.tasks import Task
from reactune.tools import human
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.model.folder import ModelFolder

EventHandler = Callable[[Json], None]

_INTERRUPTED = "Error: the run was interrupted here. The call may or may not have had its effect."
_ORDERLY_STOPS = ("question", "budget", "run_budget", "error")
"""After a stop for one of these reasons, the calls without a result have not been started."""


@dataclass(frozen=True)
class Worker:
    """Runs jobs with one agent and one model, which is the teacher or a student."""

    agent: Agent
    new_endpoint: Callable[[], Endpoint]
    jobs: JobStore
    is_student: bool
    cache: ReplyCache | None

    @asynccontextmanager
    async def open_policy(self) -> AsyncIterator[ModelPolicy]:
        """Connect to the model while the block runs. Pass the result to `work`."""
        async with self.new_endpoint() as endpoint:
            model = CachedModel(endpoint, self.cache, self.agent) if self.cache else endpoint
            yield ModelPolicy(self.agent, model, "student" if self.is_student else "teacher")

    def reopen(self, job: Job, reply: str | None) -> None:
        """Make a job ready to continue. It needs a `reply` exactly if it has asked a question."""
        if job.status == "done":
            raise InputError(f"Run {job.id} has its answer already.")
        if question := job.open_question:
            if reply is None:
                text = question.arguments["question"]
                raise InputError(f"Run {job.id} waits for a reply to: {text}")
            question.observation = reply
        elif reply is not None:
            raise InputError(f"Run {job.id} has asked nothing.")
        job.status = "running"
        self.jobs.save(job)

    async def run_job(self, job: Job, policy: ModelPolicy, on_event: EventHandler) -> None:
        """Run a job until it ends or waits. Each event is saved before `on_event` gets it."""
        history: list[Step] = []
        if job.run:
            history = job.run.steps
            self._prepare_to_resume(job, job.run)

        def record_progress(run: Trajectory) -> None:
            self._record(job, run, on_event)

        task = Task(job.id, job.question, data=job.data)
        try:
            run = await self.agent.run(policy, task, history, watch=record_progress)
        except Exception as error:  # After any error, the clients must learn that the job is over.
            run = job.run or self.agent.start(task)
            run.stopped = "error"
            run.outcome = None
            run.error = str(error)
            self._finish(job, run, on_event)
            raise
        run.origin.name = policy.endpoint.model or ""
        self._finish(job, run, on_event)

    def _prepare_to_resume(self, job: Job, run: Trajectory) -> None:
        """Decide what happens to the calls that have no result yet."""
        if run.stopped in _ORDERLY_STOPS:
            # The calls start now. If the process is killed, they must count as interrupted.
            run.stopped = None
            self.jobs.save(job)
            return
        for step in run.steps:
            for call in step.calls:
                if call.observation is None and call.tool != human.NAME:
                    # Not retried: the tool may already have run.
                    call.observation = _INTERRUPTED
                    call.failed = True

    def _finish(self, job: Job, run: Trajectory, on_event: EventHandler) -> None:
        job.run = run
        if run.stopped == "answer":
            job.status = "done"
        elif run.stopped == "question":
            job.status = "waiting"
        else:
            job.status = "stopped"
        self._record(job, run, on_event, last_event={"type": job.status} | job.summary())

    def _record(
        self, job: Job, run: Trajectory, on_event: EventHandler, last_event: Json | None = None
    ) -> None:
        """Save the run and the events that the job does not have yet, then announce those."""
        known_keys = {event.get("key") for event in job.events}
        new_events = [event for event in _events_of(run) if event["key"] not in known_keys]
        if last_event:
            new_events.append(last_event)
        run.id = job.id
        job.run = run
        job.events = [*job.events, *new_events]
        self.jobs.save(job)
        for event in new_events:
            on_event(event)


@contextmanager
def open_worker(config: Config, work: Workdir, tuned: bool) -> Iterator[Worker]:
    """Provide a worker that asks the live teacher.

    With `tuned`, or if there is no teacher, it asks the work folder's student instead. That is
    then served while the block runs.
    """
    if config.teacher.base_url and not tuned:
        yield _teacher_worker(config, work)
        return
    if not tuned and not work.model.exists():
        raise InputError("There is no model to ask. Set teacher.base_url, or do: reactune run")
    folder = ModelFolder.open(work.model)
    require_own_dialect(folder)
    agent = tuned_agent(build_agent(config), config, folder)
    with ServerPool(config.own_serving, work) as servers:
        server = servers.get(folder.tuned(config.serve.weights))
        yield Worker(
            agent=_without_checker(agent),
            new_endpoint=lambda: student_endpoint(server),
            jobs=JobStore(work.jobs),
            is_student=True,
            cache=None,
        )


def _teacher_worker(config: Config, work: Workdir) -> Worker:
    agent = teacher_agent(config)
    cache = None
    if config.cache.in_loop:
        cache = ReplyCache(config.cache, work.cache)
    return Worker(
        agent=_without_checker(agent),
        new_endpoint=lambda: live_endpoint(config.teacher),
        jobs=JobStore(work.jobs),
        is_student=False,
        cache=cache,
    )


def _without_checker(agent: Agent) -> Agent:
    """Remove the checker, because a job's question has no known answer to check against."""
    return replace(agent, environment=replace(agent.environment, checker=None))


def _events_of(run: Trajectory) -> Iterator[Json]:
    """Yield the events of a run so far. An event has the same `key` every time."""
    for number, step in enumerate(run.steps, start=1):
        yield {
            "type": "step",
            "key": str(number),
            "step": number,
            "thought": step.thought,
            "answer": step.answer,
            "cached": step.cached,
            "malformed": step.malformed.detail if step.malformed else None,
            "calls": [call.model_dump(include={"tool", "arguments"}) for call in step.calls],
        }
        for index, call in enumerate(step.calls):
            if call.observation is not None:
                result = call.model_dump(include={"tool", "observation", "failed"})
                yield {"type": "result", "key": f"{number}.{index}", "step": number, **result}
    for warning in run.warnings:
        yield {"type": "warning", "key": warning, "text": warning}
