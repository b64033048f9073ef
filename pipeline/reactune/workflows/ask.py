"""Runs the agent once, on a question that has no known answer."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.serving.jobs.store import Job, JobStore
from reactune.serving.jobs.worker import open_worker
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note


def ask(
    config: Config,
    question: str | None = None,
    *,
    resume: str | None = None,
    tuned: bool = False,
    workdir: str | Path | None = None,
    data: Json | None = None,
    on_event: Callable[[Json], None] = lambda _: None,
    on_question: Callable[[str], str | None] = lambda _: None,
) -> Trajectory:
    """Run the agent on `question`, and return the run.

    The live teacher writes the steps. With `tuned`, or if there is no live teacher, the work
    folder's model does. `data` holds the task fields that the tools read.

    `on_event` is called for each step and each result. `on_question` answers a question from the
    agent; if it returns None, the run pauses. `resume` continues the run with that id. If that run
    waits for a reply, `question` is the reply.
    """
    work = Workdir(config, workdir)
    if resume:
        job = JobStore(work.jobs).load(resume)
    elif question and question.strip():
        job = Job(question=question, data=data or {})
    else:
        raise InputError("There is no question. Give one, or --resume a run.")

    with open_worker(config, work, tuned) as worker, exclusive(worker.jobs.path(job.id)):
        reply = None
        if resume:
            # Loaded again, because another process may have advanced it before we got the lock.
            job = worker.jobs.load(job.id)
            reply = question
        budget = worker.agent.budget
        budget.add_stored_runs([job.run] if job.run else [])
        budget.counted_run_ids.add(job.id)
        if reply is None:
            reply = _answer_open_question(job, on_question)

        async def work_on_job() -> None:
            async with worker.open_policy() as policy:
                await worker.run_job(job, policy, on_event)

        while True:
            worker.reopen(job, reply)
            try:
                asyncio.run(work_on_job())
            except KeyboardInterrupt:
                job.status = "stopped"  # Otherwise the next `reactune jobs` would continue it.
                worker.jobs.save(job)
                note(f"The run is saved. Go on with: --resume {job.id}")
                raise
            reply = _answer_open_question(job, on_question)
            if reply is None:
                assert job.run
                return job.run


def _answer_open_question(job: Job, on_question: Callable[[str], str | None]) -> str | None:
    """Return the user's reply, or None if the agent has no question or the user gives no reply."""
    if call := job.open_question:
        return on_question(call.arguments["question"])
    return None
