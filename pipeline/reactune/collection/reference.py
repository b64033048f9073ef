"""The reference teacher: a script that follows each task's `gold`, behind the chat API.

It replaces the teacher when no strong model is available. It reports no usage, and its runs are
labelled, so that no cost or latency is ever compared with it.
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
    """Return an endpoint that answers in this process, by the environment's `reference`."""
    next_step = agent.environment.reference
    if next_step is None:
        raise InputError(
            "teacher.reference needs an Environment with a `reference` function. "
            "Add one, or set teacher.base_url."
        )
    ids_without_gold = [task.id for task in tasks if task.gold is None and not task.data]
    if ids_without_gold:
        raise InputError(
            f'Task {ids_without_gold[0]} has no "gold" for the reference teacher to follow. '
            "Add it, or set teacher.base_url."
        )
    tasks_by_id = {task.id: task for task in tasks}

    def respond(request: httpx2.Request) -> httpx2.Response:
        task = tasks_by_id[unquote(request.headers[TASK_HEADER])]
        opening = agent.request(agent.settings.instructions, agent.specs, [task.first_turn()])
        from_question = json.loads(request.content)["messages"][len(opening["messages"]) - 1 :]
        turns = read_messages(from_question, agent.dialect, agent.specs).turns
        try:
            step = next_step(task, [turn for turn in turns if isinstance(turn, Step)])
        except Exception as error:
            raise InputError(
                f'The reference teacher cannot follow the "gold" of task {task.id} '
                f"({type(error).__name__}: {error}). Fix or remove that task."
            ) from None
        choice = {"message": agent.dialect.render(step, agent.specs), "finish_reason": "stop"}
        return httpx2.Response(200, json={"choices": [choice]})

    return Endpoint("http://localhost/v1", NAME, transport=httpx2.MockTransport(respond))
