"""Evaluation on tasks in Reactune's own loop, with the tools running."""

import inspect
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from statistics import fmean

from reactune.agent.checkers import token_f1
from reactune.agent.environment import load_environment
from reactune.agent.loop import Agent
from reactune.agent.outcomes import set_outcome
from reactune.agent.policies import ModelPolicy
from reactune.agent.states import require_repeatable
from reactune.agent.student import require_own_dialect, student_endpoint
from reactune.collection.runner import Sample, plan_runs, sample_runner
from reactune.collection.teacher import teacher_agent, teacher_endpoint, uses_reference
from reactune.config.schema import Config
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Trajectory
from reactune.evaluation.arms import Arm, cascade_policy
from reactune.evaluation.evaluator import Player
from reactune.evaluation.metrics import summarise_outcomes
from reactune.store.tasks import Task
from reactune_serve.base.json_values import Json
from reactune_serve.engines.server import Server
from reactune_serve.protocols.replies import Reply


class LiveTasks:
    """The `tasks` mode of evaluation: the agent runs each task, and the checker scores it."""

    mode = "tasks"

    def __init__(self, config: Config, tasks: Sequence[Task], samples: int = 1) -> None:
        self.config = config
        self.tasks = tasks
        self.samples = samples
        self.environment = load_environment(config)
        self.reply_cache: dict[str, Reply] | None = None
        """If set, a task's request is sent only once, however often the task is run."""
        self._checker_setup = [config.checker.model_dump(), _read_source(self.environment.checker)]
        self._tasks_by_id = {task.id: task for task in tasks}

    def plan(self, arm: Arm, setup: str) -> dict[str, Sample]:
        """Return the jobs by id. The first samples of all tasks come before any second sample."""
        if arm.folder:
            require_own_dialect(arm.folder)
        require_repeatable(self.environment, self.config.gateway.write_tools, "An evaluation")
        sees_gold = uses_reference(self.config.teacher) and arm.uses_teacher
        jobs = plan_runs(arm.agent, setup, self.tasks, self.samples, sees_gold=sees_gold)
        sample_numbers = {key: sample for key, (_, sample) in jobs.items()}
        return {key: jobs[key] for key in sorted(jobs, key=lambda key: sample_numbers[key])}

    @asynccontextmanager
    async def open_player(self, arm: Arm, server: Server | None) -> AsyncIterator[Player]:
        """Connect to the arm's models, and yield the function that runs one task."""
        if not server:
            async with self._open_teacher(arm.agent) as teacher:
                yield self.make_player(teacher.run)
            return
        async with student_endpoint(server) as endpoint:
            student = ModelPolicy(arm.agent, endpoint, "student", self.reply_cache)
            if not arm.cascade:
                yield self.make_player(student.run)
                return
            async with self._open_teacher(teacher_agent(self.config)) as teacher:
                cascade = cascade_policy(arm, self.config.serve, student, teacher)
                yield self.make_player(cascade.run)

    @asynccontextmanager
    async def _open_teacher(self, agent: Agent) -> AsyncIterator[ModelPolicy]:
        async with teacher_endpoint(self.config.teacher, agent, self.tasks) as endpoint:
            yield ModelPolicy(agent, endpoint, "teacher", self.reply_cache)

    def score(self, runs: Sequence[Trajectory]) -> Json:
        """Check the runs again where needed, and return the figures `by` and `f1` if asked for."""
        for run in runs:
            task = self._task_of(run)
            # Only after a change to the checker or the task's answer, because a checker may
            # inspect what the tools left behind at the time of the run.
            if run.checked != self._fingerprint_check(task):
                set_outcome(run, task, self.environment)

        first_samples = [run for run in runs if not run.sample]
        figures: Json = {}
        if self.config.eval.by and first_samples:
            figures["by"] = self._split_success(first_samples, self.config.eval.by)
        if self.config.eval.f1:
            figures["f1"] = self._mean_f1(first_samples)
        return figures

    def _split_success(self, runs: Sequence[Trajectory], field: str) -> Json:
        """Return the success figures for each value of a task field."""
        groups: defaultdict[str, list[Trajectory]] = defaultdict(list)
        for run in runs:
            task = self._task_of(run)
            value = task.data.get(field, getattr(task, field, None))
            groups[str(value)].append(run)
        values = sorted(groups)
        if all(value.isdecimal() for value in values):
            values.sort(key=len)  # 2 comes before 10.
        return {value: summarise_outcomes(groups[value]) for value in values}

    def _mean_f1(self, runs: Sequence[Trajectory]) -> float | None:
        scores = []
        for run in runs:
            expected = self._task_of(run).answer
            if run.outcome is not None and expected:
                scores.append(token_f1(run.answer or "", expected))
        if not scores:
            return None
        return round(fmean(scores), 4)

    def _task_of(self, run: Trajectory) -> Task:
        return self._tasks_by_id[str(run.task_id)]

    def make_player(self, run_task: Callable[[Task], Awaitable[Trajectory]]) -> Player:
        """Wrap `run_task`, so that each run records which checker and answer gave its outcome."""

        async def run_and_mark(task: Task) -> Trajectory:
            run = await run_task(task)
            return run.model_copy(update={"checked": self._fingerprint_check(task)})

        return sample_runner(run_and_mark)

    def _fingerprint_check(self, task: Task) -> str:
        return fingerprint([self._checker_setup, task.answer, task.gold])


def _read_source(checker: object) -> str:
    """Return the source code of the checker's module, or an empty string if it has none."""
    try:
        if module := inspect.getmodule(checker):
            return inspect.getsource(module)
    except (OSError, TypeError):
        pass
    return ""
