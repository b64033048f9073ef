"""The reference teacher: a script that follows each task's `gold`, behind the chat API.

It stands in where no strong model is at hand. It reports no usage, and its runs are labelled, so
that no cost or latency is ever compared with it.
"""

import json
from collections.abc import Sequence
from urllib.parse import unquote

import httpx2

from reactune.agent.loop import Agent
from reactune.core.trajectory import Step
from reactune.dialects.messages import read_messages
from reactune.llm.client import TASK_HEADER, Endpoint
from reactune.store.tasks import Task
from reactune_serve.base.errors import InputError

NAME = "reference teacher"


def reference_endpoint(agent: Agent, tasks: Sequence[Task]) -> Endpoint:
    next_step = agent.environment.reference
    if next_step is None:
        raise InputError(
            "teacher.reference needs an Environment with a `reference` function. "
            "Add one, or set teacher.base_url."
        )
    if without := [task.id for task in tasks if task.gold is None and not task.data]:
        raise InputError(
            f'Task {without[0]} has no "gold" for the reference teacher to follow. '
            "Add it, or set teacher.base_url."
        )
    by_id = {task.id: task for task in tasks}
    opening = len(agent.opening()["messages"])

    def answer(request: httpx2.Request) -> httpx2.Response:
        task = by_id[unquote(request.headers[TASK_HEADER])]
        history = json.loads(request.content)["messages"][opening:]
        turns = read_messages(history, agent.dialect, agent.specs).turns
        try:
            step = next_step(task, [turn for turn in turns if isinstance(turn, Step)])
        except Exception as error:
            raise InputError(
                f'The reference teacher cannot follow the "gold" of task {task.id} '
                f"({type(error).__name__}: {error}). Fix or remove that task."
            ) from None
        choice = {"message": agent.dialect.render(step, agent.specs), "finish_reason": "stop"}
        return httpx2.Response(200, json={"choices": [choice]})

    return Endpoint("http://localhost/v1", NAME, transport=httpx2.MockTransport(answer))
