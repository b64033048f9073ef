"""One run of the agent, on a question that has no known answer."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.serving.jobs.store import Job, Jobs
from reactune.serving.jobs.worker import worker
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
    """Ask the live teacher or, with `tuned` or when there is none, the work folder's model.

    `data` holds the task fields that the tools read. `on_question` answers what the agent asks; if
    it returns None, the run pauses. `resume` goes on with the run of that id, and `question` is
    then the reply that it waits for, if any.
    """
    work = Workdir(config, workdir)
    if not resume and not (question or "").strip():
        raise InputError("There is no question. Give one, or --resume a run.")
    job = Jobs(work.jobs).load(resume) if resume else Job(question=str(question), data=data or {})
    with worker(config, work, tuned) as agent, exclusive(agent.jobs.path(job.id)):
        job = agent.jobs.load(job.id) if resume else job  # It may have gone on in the meantime.

        async def go_on() -> None:
            async with agent.open_policy() as policy:
                await agent.work(job, policy, on_event)

        agent.agent.budget.recall([job.run] if job.run else [])
        agent.agent.budget.counted.add(job.id)
        reply = question if resume else None
        if reply is None and (asked := job.open_question):
            reply = on_question(asked.arguments["question"])
        while True:
            agent.reopen(job, reply)
            try:
                asyncio.run(go_on())
            except KeyboardInterrupt:
                job.status = "stopped"  # Or the next `reactune jobs` would take it up.
                agent.jobs.save(job)
                note(f"The run is saved. Go on with: --resume {job.id}")
                raise
            asked = job.open_question
            if not asked or (reply := on_question(asked.arguments["question"])) is None:
                assert job.run
                return job.run
