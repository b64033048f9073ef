"""Evaluation on held-out tasks, with the tools running."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

from reactune.agent.client import Endpoint
from reactune.agent.loop import Agent, judge
from reactune.collecting.runner import Sample, plan, player
from reactune.evaluation.metrics import success
from reactune.tasks import Task
from reactune.trajectory import Json, Trajectory


class LiveTasks:
    mode = "tasks"

    def __init__(self, tasks: Sequence[Task], by: str | None) -> None:
        self.tasks, self._by = tasks, by
        self._by_id = {task.id: task for task in tasks}

    def plan(self, agent: Agent, model: str) -> dict[str, Sample]:
        return plan(agent, model, self.tasks)

    def player(self, agent: Agent, endpoint: Endpoint) -> Callable[[Sample], Awaitable[Trajectory]]:
        return player(agent, endpoint)

    def score(self, agent: Agent, runs: Sequence[Trajectory]) -> Json:
        slices: defaultdict[str, list[Trajectory]] = defaultdict(list)
        for run in runs:
            task = self._by_id[str(run.task_id)]
            judge(run, task, agent.environment)  # The checker may have changed since.
            if self._by:
                slices[str(task.data.get(self._by, getattr(task, self._by, None)))].append(run)
        return {"by": {name: success(slices[name]) for name in sorted(slices)}} if slices else {}
