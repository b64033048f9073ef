"""Evaluation on held-out steps, for logs whose tools cannot be run.

The model sees a logged run up to a step and writes the next one, which is compared with the log's.
"""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from reactune.agent.student import student_endpoint
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Step, Trajectory, UserTurn
from reactune.evaluation.arms import Arm
from reactune.evaluation.evaluator import Player
from reactune.evaluation.logged import ask_for_step, build_request, find_difference
from reactune.llm.client import ContextFullError, Endpoint, RequestError
from reactune_serve.base.json_values import Json
from reactune_serve.engines.server import Server


@dataclass(frozen=True)
class _StepTask:
    """One logged step that the model must reproduce."""

    run: Trajectory
    turn_index: int
    expected: Step


class LoggedSteps:
    """The `steps` mode of evaluation, in which each logged step is a task.

    With `recorded`, the runs come from a recording of another agent. Only the steps whose request
    was recorded can then be asked for.
    """

    mode = "steps"
    samples = 1

    def __init__(self, runs: Sequence[Trajectory], recorded: bool) -> None:
        self._recorded = recorded
        self._tasks: dict[str, _StepTask] = {}
        for run in runs:
            for index, turn in enumerate(run.turns):
                if isinstance(turn, Step) and not turn.masked and (turn.exchange or not recorded):
                    self._tasks[f"{run.id}:{index}"] = _StepTask(run, index, turn)

    def logged_runs(self) -> list[Trajectory]:
        """Return each logged step as a successful run of one step."""
        runs = []
        for task_id, task in self._tasks.items():
            run = self._start_run(task_id)
            run.turns.append(task.expected.model_copy(update={"exchange": None}))
            run.outcome = "success"
            runs.append(run)
        return runs

    def plan(self, arm: Arm, setup: str) -> dict[str, str]:
        """Return the task id of each logged step, by the id of its run."""
        return {
            fingerprint([setup, task_id, self._build_request(arm, task_id)]): task_id
            for task_id in self._tasks
        }

    @asynccontextmanager
    async def open_player(self, arm: Arm, server: Server | None) -> AsyncIterator[Player]:
        """Connect to the arm's server, and yield the function that asks for one step."""
        assert server
        async with student_endpoint(server) as endpoint:
            yield lambda task_id: self._play(arm, endpoint, task_id)

    def score(self, runs: Sequence[Trajectory]) -> Json:
        """Count the steps that parse, that use the logged tool, and that match the log in full.

        Answering counts as a tool, and the answer as its argument.
        """
        differences = [
            find_difference(step, self._tasks[str(run.task_id)].expected)
            for run in runs
            for step in run.steps
        ]
        return {
            "valid_format": sum(how != "format" for how in differences),
            "same_tool": sum(how not in ("format", "tool") for how in differences),
            "same_arguments": differences.count(None),
        }

    async def _play(self, arm: Arm, endpoint: Endpoint, task_id: str) -> Trajectory:
        task = self._tasks[task_id]
        run = self._start_run(task_id)
        started = time.perf_counter()
        try:
            history = task.run.turns[: task.turn_index]
            step = await ask_for_step(arm.agent, endpoint, task.run, history, self._recorded)
        except ContextFullError:
            run.stopped = "context"
        except RequestError as error:
            run.stopped, run.outcome, run.error = "error", None, str(error)
        else:
            run.turns.append(step)
            if find_difference(step, task.expected) is None:
                run.outcome = "success"
        run.seconds = round(time.perf_counter() - started, 4)
        return run

    def _start_run(self, task_id: str) -> Trajectory:
        """Return a run that holds only the question. Its outcome starts as a failure."""
        logged = self._tasks[task_id].run
        question = UserTurn(text=logged.question)
        return Trajectory(
            id="", task_id=task_id, turns=[question], outcome="failure", origin=logged.origin
        )

    def _build_request(self, arm: Arm, task_id: str) -> Json:
        task = self._tasks[task_id]
        history = task.run.turns[: task.turn_index]
        return build_request(arm.agent, task.run, history, self._recorded)
