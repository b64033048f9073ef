"""Evaluation on held-out steps, for logs whose tools cannot be run.

The model sees a logged run up to a step and writes the next one, which is compared with the log's.
"""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from reactune.agent.student import student_endpoint
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Step, Trajectory, UserTurn
from reactune.evaluation.arms import Arm
from reactune.evaluation.evaluator import Play
from reactune.evaluation.logged import difference, parse_reply, request_after
from reactune.llm.client import ContextFullError, Endpoint, RequestError
from reactune_serve.base.json_values import Json
from reactune_serve.engines.server import Server


class LoggedSteps:
    mode, samples = "steps", 1

    def __init__(self, runs: Sequence[Trajectory], recorded: bool) -> None:
        self._recorded = recorded
        self._positions = {
            f"{run.id}:{index}": (run, index, turn)
            for run in runs
            for index, turn in enumerate(run.turns)
            if isinstance(turn, Step) and not turn.masked and (turn.exchange or not recorded)
        }

    def logged(self) -> list[Trajectory]:
        runs = [self._opening(name) for name in self._positions]
        for run, (_, _, step) in zip(runs, self._positions.values(), strict=True):
            run.turns.append(step.model_copy(update={"exchange": None}))
            run.outcome = "success"
        return runs

    def plan(self, arm: Arm, model: str) -> dict[str, str]:
        return {fingerprint([model, n, self._request(arm, n)]): n for n in self._positions}

    @asynccontextmanager
    async def playing(self, arm: Arm, server: Server | None) -> AsyncIterator[Play]:
        assert server
        async with student_endpoint(server) as endpoint:
            yield lambda name: self._play(arm, endpoint, name)

    def score(self, runs: Sequence[Trajectory]) -> Json:
        """Answering counts as a tool, and the answer as its argument."""
        found = [difference(s, self._positions[str(r.task_id)][2]) for r in runs for s in r.steps]
        return {
            "valid_format": sum(how != "format" for how in found),
            "same_tool": sum(how not in ("format", "tool") for how in found),
            "same_arguments": found.count(None),
        }

    async def _play(self, arm: Arm, endpoint: Endpoint, name: str) -> Trajectory:
        (logged, _, wanted), run = self._positions[name], self._opening(name)
        started = time.perf_counter()
        try:
            reply = await endpoint.complete(self._request(arm, name))
        except ContextFullError:
            run.stopped = "context"
        except RequestError as error:
            run.stopped, run.outcome, run.error = "error", None, str(error)
        else:
            run.turns.append(step := parse_reply(arm.agent, logged, reply, self._recorded))
            run.outcome = "failure" if difference(step, wanted) else "success"
        run.seconds = round(time.perf_counter() - started, 4)
        return run

    def _opening(self, name: str) -> Trajectory:
        logged = self._positions[name][0]
        asked = UserTurn(text=logged.question)
        return Trajectory(
            id="", task_id=name, turns=[asked], outcome="failure", origin=logged.origin
        )

    def _request(self, arm: Arm, name: str) -> Json:
        run, index, _ = self._positions[name]
        return request_after(arm.agent, run, run.turns[:index], self._recorded)
