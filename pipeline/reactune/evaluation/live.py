"""Evaluation on tasks in Reactune's own loop, with the tools running."""

import inspect
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from statistics import fmean

from reactune.agent.checkers import token_f1
from reactune.agent.environment import load_environment
from reactune.agent.loop import Agent, set_outcome
from reactune.agent.policies import ModelPolicy
from reactune.agent.student import require_own_dialect, student_endpoint
from reactune.collection.runner import Sample, plan, player
from reactune.collection.teacher import scripted, teacher_agent, teacher_endpoint
from reactune.config.schema import Config
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Trajectory
from reactune.evaluation.arms import Arm, cascade_policy
from reactune.evaluation.evaluator import Play
from reactune.evaluation.metrics import success
from reactune.store.tasks import Task
from reactune_serve.base.json_values import Json
from reactune_serve.engines.server import Server
from reactune_serve.protocols.replies import Reply


class LiveTasks:
    mode = "tasks"

    def __init__(self, config: Config, tasks: Sequence[Task], samples: int = 1) -> None:
        self.config, self.tasks, self.samples = config, tasks, samples
        self.environment = load_environment(config)
        self.memory: dict[str, Reply] | None = None
        self._checker = [config.checker.model_dump(), _source(self.environment.checker)]
        self._by_id = {task.id: task for task in tasks}

    def plan(self, arm: Arm, model: str) -> dict[str, Sample]:
        if arm.folder:
            require_own_dialect(arm.folder)
        sees_gold = scripted(self.config.teacher) and bool(arm.cascade or not arm.model)
        planned = plan(arm.agent, model, self.tasks, self.samples, sees_gold=sees_gold)
        return dict(sorted(planned.items(), key=lambda item: item[1][1]))

    @asynccontextmanager
    async def playing(self, arm: Arm, server: Server | None) -> AsyncIterator[Play]:
        if not server:
            async with self._teacher(arm.agent) as teacher:
                yield self._player(teacher.run)
            return
        async with student_endpoint(server) as endpoint:
            student = ModelPolicy(arm.agent, endpoint, "student", self.memory)
            if not arm.cascade:
                yield self._player(student.run)
                return
            async with self._teacher(teacher_agent(self.config)) as teacher:
                yield self._player(cascade_policy(arm, self.config.serve, student, teacher).run)

    @asynccontextmanager
    async def _teacher(self, agent: Agent) -> AsyncIterator[ModelPolicy]:
        async with teacher_endpoint(self.config.teacher, agent, self.tasks) as endpoint:
            yield ModelPolicy(agent, endpoint, "teacher", self.memory)

    def score(self, runs: Sequence[Trajectory]) -> Json:
        slices: defaultdict[str, list[Trajectory]] = defaultdict(list)
        for run in runs:
            task = self._by_id[str(run.task_id)]
            # Only after a change, since a checker may look at what the tools left at the time.
            if run.checked != self._checking(task):
                set_outcome(run, task, self.environment)
            if (field := self.config.eval.by) and not run.sample:
                slices[str(task.data.get(field, getattr(task, field, None)))].append(run)
        scores: Json = {"by": {n: success(slices[n]) for n in sorted(slices)}} if slices else {}
        if self.config.eval.f1:
            played = (run for run in runs if run.outcome is not None and not run.sample)
            pairs = [(run.answer, self._by_id[str(run.task_id)].answer) for run in played]
            f1 = [token_f1(answer or "", wanted) for answer, wanted in pairs if wanted]
            scores["f1"] = round(fmean(f1), 4) if f1 else None
        return scores

    def _player(self, run_task: Callable[[Task], Awaitable[Trajectory]]) -> Play:
        async def checked(task: Task) -> Trajectory:
            return (await run_task(task)).model_copy(update={"checked": self._checking(task)})

        return player(checked)

    def _checking(self, task: Task) -> str:
        return fingerprint([self._checker, task.answer, task.gold])


def _source(checker: object) -> str:
    try:
        module = inspect.getmodule(checker)
        return inspect.getsource(module) if module else ""
    except (OSError, TypeError):
        return ""
