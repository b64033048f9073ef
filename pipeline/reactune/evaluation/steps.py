"""Evaluation on held-out steps, for logs whose tools cannot be run.

The model sees a logged run up to a step and writes the next one, which is compared with the log's.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from reactune.agent.client import ContextFullError, Endpoint, RequestError
from reactune.agent.loop import Agent
from reactune.checkers import tokens
from reactune.formatting.recorded import prompt_of, recorded_steps, student_request
from reactune.store.manifest import fingerprint
from reactune.traffic.clients import client_of
from reactune.trajectory import Json, Step, Trajectory, UserTurn

Position = tuple[Trajectory, int]


class LoggedSteps:
    mode = "steps"

    def __init__(self, runs: Sequence[Trajectory]) -> None:
        self._positions = {
            f"{run.id}:{index}": (run, index)
            for run in runs
            for index, turn in enumerate(run.turns)
            if isinstance(turn, Step) and not turn.masked
        }

    def plan(self, agent: Agent, model: str) -> dict[str, Position]:
        return {
            fingerprint([model, name, self._request(agent, position)]): position
            for name, position in self._positions.items()
        }

    def player(
        self, agent: Agent, endpoint: Endpoint
    ) -> Callable[[Position], Awaitable[Trajectory]]:
        async def play(position: Position) -> Trajectory:
            logged, index = position
            run = Trajectory(
                id="",
                task_id=f"{logged.id}:{index}",
                turns=[UserTurn(text=logged.question)],
                outcome="failure",
                origin=logged.origin,
            )
            started = time.perf_counter()
            try:
                reply = await endpoint.complete(self._request(agent, position))
            except ContextFullError:
                run.stopped = "context"
            except RequestError as error:
                run.stopped, run.outcome, run.error = "error", None, str(error)
            else:
                cut_off = reply.finish_reason == "length"
                step = self._parse(agent, logged, reply.message, cut_off)
                step.usage = reply.usage
                run.turns.append(step)
                if _agreement(step, logged.turns[index])["same_arguments"]:
                    run.outcome = "success"
            run.seconds = round(time.perf_counter() - started, 4)
            return run

        return play

    def score(self, agent: Agent, runs: Sequence[Trajectory]) -> Json:
        counts = {"valid_format": 0, "same_tool": 0, "same_arguments": 0}
        for run in runs:
            logged, index = self._positions[str(run.task_id)]
            for step in run.steps:
                for name, agrees in _agreement(step, logged.turns[index]).items():
                    counts[name] += agrees
        return counts

    def _request(self, agent: Agent, position: Position) -> Json:
        run, index = position
        return agent.request(run.instructions, run.tools, run.turns[:index])

    def _parse(self, agent: Agent, logged: Trajectory, message: Json, cut_off: bool) -> Step:
        return agent.dialect.parse(message, logged.tools, cut_off=cut_off)


class RecordedSteps(LoggedSteps):
    """The model is sent each request as the gateway would send it."""

    def _request(self, agent: Agent, position: Position) -> Json:
        run, index = position
        chat = next(chat for step, chat, _ in recorded_steps(run) if step is run.turns[index])
        absorbed = None if agent.send_prompt else prompt_of(run)
        request = student_request(chat, absorbed) or student_request(chat, None) or {}
        stop = next(run.exchanges())[0].get("stop")
        limits = {"max_tokens": agent.settings.max_tokens} | ({"stop": stop} if stop else {})
        return request | limits | agent.sampling

    def _parse(self, agent: Agent, logged: Trajectory, message: Json, cut_off: bool) -> Step:
        return client_of(prompt_of(logged)).parse(message, cut_off)


def _agreement(step: Step, logged: UserTurn | Step) -> dict[str, bool]:
    """Answering counts as a tool, and the answer as its argument."""
    assert isinstance(logged, Step)
    # A text dialect says one of a step's parallel calls at a time.
    wanted = logged.calls[: max(len(step.calls), 1)]
    same_tool = not step.malformed and [c.tool for c in step.calls] == [c.tool for c in wanted]
    ours, theirs = (
        [s.answer, *(c.arguments for c in cs)] for s, cs in ((step, step.calls), (logged, wanted))
    )
    return {
        "valid_format": not step.malformed,
        "same_tool": same_tool,
        "same_arguments": same_tool and _normal(ours) == _normal(theirs),
    }


def _normal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normal(item) for item in value]
    return tokens(value) if isinstance(value, str) else value
