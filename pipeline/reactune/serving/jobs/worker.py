"""Takes a job as far as it can go, and turns what happens into events."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace

from reactune.agent.build import build_agent
from reactune.agent.cached_model import CachedModel
from reactune.agent.loop import Agent
from reactune.agent.policies import ModelPolicy
from reactune.agent.student import require_own_dialect, student_endpoint, tuned_agent
from reactune.collection.teacher import live_endpoint, teacher_agent
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.llm.cache import ReplyCache
from reactune.llm.client import Endpoint
from reactune.serving.jobs.store import Job, Jobs
from reactune.serving.servers import Servers
from reactune.store.tasks import Task
from reactune.tools import human
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.model.folder import ModelFolder

_INTERRUPTED = "Error: the run was interrupted here. The call may or may not have had its effect."


@dataclass(frozen=True)
class Worker:
    agent: Agent
    endpoint: Callable[[], Endpoint]
    jobs: Jobs
    is_student: bool
    cache: ReplyCache | None

    @asynccontextmanager
    async def open_policy(self) -> AsyncIterator[ModelPolicy]:
        async with self.endpoint() as endpoint:
            asked = CachedModel(endpoint, self.cache, self.agent) if self.cache else endpoint
            yield ModelPolicy(self.agent, asked, "student" if self.is_student else "teacher")

    def reopen(self, job: Job, reply: str | None) -> None:
        """Make a job ready to go on, with the `reply` to its question if it waits for one."""
        if job.status == "done":
            raise InputError(f"Run {job.id} has its answer already.")
        if (asked := job.open_question) and reply is None:
            raise InputError(f"Run {job.id} waits for a reply to: {asked.arguments['question']}")
        if reply is not None and not asked:
            raise InputError(f"Run {job.id} has asked nothing.")
        if asked:
            asked.observation = reply
        job.status = "running"
        self.jobs.save(job)

    async def work(self, job: Job, policy: ModelPolicy, tell: Callable[[Json], None]) -> None:
        """The job is saved before anyone is told of an event."""
        history = job.run.steps if job.run else []
        unstarted = job.run and job.run.stopped in ("question", "budget", "run_budget", "error")
        for call in (call for step in history for call in step.calls if not unstarted):
            if call.observation is None and call.tool != human.NAME:
                call.observation, call.failed = _INTERRUPTED, True  # Twice could be once too often.
        if job.run and unstarted:  # From here on, a kill finds its calls started.
            job.run.stopped = None
            self.jobs.save(job)

        def watch(run: Trajectory, *ending: Json) -> None:
            told = {event.get("key") for event in job.events}
            new = [*(event for event in _events(run) if event["key"] not in told), *ending]
            run.id, job.run, job.events = job.id, run, [*job.events, *new]
            self.jobs.save(job)
            for event in new:
                tell(event)

        task = Task(job.id, job.question, data=job.data)
        try:
            run = await self.agent.run(policy, task, history, watch=watch)
        except Exception as error:  # Whatever it is, nobody may be left waiting for the job.
            run = job.run or self.agent.start(task)
            run.stopped, run.outcome, run.error = "error", None, str(error)
            self._finish(job, run, watch)
            raise
        run.origin.name = policy.endpoint.model or ""
        self._finish(job, run, watch)

    def _finish(self, job: Job, run: Trajectory, watch: Callable[..., None]) -> None:
        job.run = run
        job.status = "done" if run.stopped == "answer" else "stopped"
        job.status = "waiting" if run.stopped == "question" else job.status
        watch(run, {"type": job.status} | job.summary())


@contextmanager
def worker(config: Config, work: Workdir, tuned: bool) -> Iterator[Worker]:
    """The live teacher or, with `tuned` or when there is none, the work folder's model."""
    is_student = tuned or not config.teacher.base_url
    if is_student and not (tuned or work.model.exists()):
        raise InputError("There is no model to ask. Set teacher.base_url, or do: reactune run")
    with ExitStack() as stack:
        cache, endpoint = None, lambda: live_endpoint(config.teacher)
        if is_student:
            folder = ModelFolder.open(work.model)
            require_own_dialect(folder)
            agent = tuned_agent(build_agent(config), config, folder)
            servers = stack.enter_context(Servers(config.own_serving, work))
            server = servers.get(folder.tuned(config.serve.weights))
            endpoint = lambda: student_endpoint(server)  # noqa: E731
        else:
            agent = teacher_agent(config)
            cache = ReplyCache(config.cache, work.cache) if config.cache.in_loop else None
        agent = replace(agent, environment=replace(agent.environment, checker=None))
        yield Worker(agent, endpoint, Jobs(work.jobs), is_student, cache)


def _events(run: Trajectory) -> Iterator[Json]:
    for number, step in enumerate(run.steps, start=1):
        said = {"thought": step.thought, "answer": step.answer, "cached": step.cached}
        said["malformed"] = step.malformed.detail if step.malformed else None
        calls = [call.model_dump(include={"tool", "arguments"}) for call in step.calls]
        yield {"type": "step", "key": str(number), "step": number, **said, "calls": calls}
        for at, call in enumerate(step.calls):
            if call.observation is not None:
                result = call.model_dump(include={"tool", "observation", "failed"})
                yield {"type": "result", "key": f"{number}.{at}", "step": number, **result}
    for warning in run.warnings:
        yield {"type": "warning", "key": warning, "text": warning}
