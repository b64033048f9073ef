"""One run of the agent, on a question that has no known answer."""

import asyncio
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from reactune.agent.build import build_agent
from reactune.agent.policies import Speaker
from reactune.agent.student import require_own_dialect, student_endpoint, tuned_agent
from reactune.collecting.teacher import live_endpoint, teacher_agent
from reactune.config.schema import Config
from reactune.tasks import Task
from reactune.trajectory import Json, Trajectory
from reactune.workdir import Workdir
from reactune_serve.errors import InputError
from reactune_serve.folder import ModelFolder
from reactune_serve.server import start_server


def ask(
    config: Config,
    question: str,
    *,
    tuned: bool = False,
    workdir: str | Path | None = None,
    data: Json | None = None,
) -> Trajectory:
    """Ask the live teacher or, with `tuned` or when there is none, the work folder's model.

    `data` holds the task fields that the tools read.
    """
    work = Workdir(config, workdir)
    student = tuned or not config.teacher.base_url
    with ExitStack() as stack:
        if not student:
            agent, endpoint = teacher_agent(config), live_endpoint(config.teacher)
        elif tuned or work.model.exists():
            folder = ModelFolder.open(work.model)
            require_own_dialect(folder)
            agent = tuned_agent(build_agent(config), config, folder)
            model = folder.tuned(config.serve.weights)
            settings = config.serve.model_copy(update={"port": 0})
            server = stack.enter_context(start_server(model, settings, work.log("ask")))
            endpoint = student_endpoint(server)
        else:
            raise InputError("There is no model to ask. Set teacher.base_url, or do: reactune run")
        agent = replace(agent, environment=replace(agent.environment, checker=None))
        speaker = Speaker(agent, endpoint, "student" if student else "teacher")

        async def run() -> Trajectory:
            async with endpoint:
                return await speaker.run(Task("ask", question, data=data or {}))

        return asyncio.run(run())
