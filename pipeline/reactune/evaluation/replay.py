"""Evaluation by replay: the model plays a logged task, and its calls get the logged results.

A call that the log does not hold ends the run as unverified. Such runs are not covered.
"""

import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from reactune.agent.student import student_endpoint
from reactune.core.json_values import dump, fingerprint
from reactune.core.trajectory import Step, Trajectory, UserTurn
from reactune.evaluation.arms import Arm
from reactune.evaluation.evaluator import Play
from reactune.evaluation.logged import call_key, difference, normal, parse_reply, request_after
from reactune.llm.client import ContextFullError, Endpoint, RequestError
from reactune_serve.base.json_values import Json
from reactune_serve.engines.server import Server


class Replay:
    mode, samples = "replay", 1

    def __init__(self, runs: Sequence[Trajectory], recorded: bool) -> None:
        self.runs, self._recorded = runs, recorded

    def logged(self) -> list[Trajectory]:
        return [run.model_copy(update={"task_id": run.id}) for run in self.runs]

    def plan(self, arm: Arm, model: str) -> dict[str, Trajectory]:
        return {fingerprint([model, arm.agent.opening(), run.to_line()]): run for run in self.runs}

    @asynccontextmanager
    async def playing(self, arm: Arm, server: Server | None) -> AsyncIterator[Play]:
        assert server
        async with student_endpoint(server) as endpoint:
            yield lambda logged: self.play(arm, endpoint, logged)

    def score(self, runs: Sequence[Trajectory]) -> Json:
        played = [run for run in runs if run.outcome is not None]
        found = [{"task": run.task_id, **run.divergence} for run in played if run.divergence]
        covered = sum(run.outcome != "unverified" for run in played)
        return {
            "covered": covered,
            "coverage": round(covered / len(played), 4) if played else None,
            "diverged": dict(Counter(each["how"] for each in found)),
            "divergences": found,
        }

    async def play(self, arm: Arm, endpoint: Endpoint, logged: Trajectory) -> Trajectory:
        start = next(i for i, t in enumerate(logged.turns) if isinstance(t, Step) and self._can(t))
        run = Trajectory(
            id="",
            task_id=logged.id,
            turns=[turn.model_copy(update={"exchange": None}) for turn in logged.turns[:start]],
            outcome="failure",
            origin=logged.origin,
        )
        started = time.perf_counter()
        try:
            await self._follow(arm, endpoint, logged, run)
        except ContextFullError:
            run.stopped = "context"
        except RequestError as error:
            run.stopped, run.outcome, run.error = "error", None, str(error)
        run.seconds = round(time.perf_counter() - started, 4)
        return run

    def _can(self, step: Step) -> bool:
        return bool(step.exchange or not self._recorded)

    async def _follow(
        self, arm: Arm, endpoint: Endpoint, logged: Trajectory, run: Trajectory
    ) -> None:
        ahead = logged.turns[len(run.turns) :]
        limit = max(arm.agent.settings.max_steps, len(logged.steps))
        while ahead:
            if len(run.steps) >= limit:
                run.stopped = "max_steps"
                return
            if isinstance(wanted := ahead[0], UserTurn) or not self._can(wanted):
                run.turns.append(ahead.pop(0))
                continue
            # A recorded request cannot be written for another history, so there order counts.
            history = logged.turns[: -len(ahead)] if self._recorded else run.turns
            reply = await endpoint.complete(
                request_after(arm.agent, logged, history, self._recorded)
            )
            step = parse_reply(arm.agent, logged, reply, self._recorded)
            run.turns.append(step)
            if (how := difference(step, wanted)) and not run.divergence:
                said = {"logged": _gist(wanted), "said": _gist(step)}
                run.divergence = {"step": len(run.steps), "how": how, **said}
            end = next((i for i, t in enumerate(ahead) if isinstance(t, UserTurn)), len(ahead))
            turn = [each for each in ahead[:end] if isinstance(each, Step)]
            if step.malformed:
                run.stopped = "format_errors"
                return
            if step.answer is not None:
                if normal(step.answer) != normal(turn[-1].answer):
                    # What the user would have said to another answer is not in the log.
                    run.stopped, run.outcome = "answer", "unverified" if ahead[end:] else "failure"
                    return
                del ahead[:end]
            elif self._answer_calls(step, turn[:1] if self._recorded else [*turn, *run.steps[:-1]]):
                ahead = [left for each in ahead for left in self._without(each, step, turn)]
            else:
                run.outcome = "unverified"
                return
        run.stopped, run.outcome = "answer", "success"

    def _answer_calls(self, step: Step, logged: Sequence[Step]) -> bool:
        """A call that the model repeats gets the result that it got before."""
        known = {call_key(call): call for each in reversed(logged) for call in each.calls}
        for call in step.calls:
            if found := known.get(call_key(call)):
                call.observation, call.failed = found.observation, found.failed
        return all(call_key(call) in known for call in step.calls)

    def _without(
        self, turn: UserTurn | Step, step: Step, logged: Sequence[Step]
    ) -> list[UserTurn | Step]:
        """`turn` less the calls that `step` has made, if it is the first to hold them."""
        if isinstance(turn, UserTurn) or not turn.calls:
            return [turn]
        if self._recorded:
            return [] if turn is logged[0] else [turn]
        made = set(map(call_key, step.calls))
        first = {call_key(call): each for each in reversed(logged) for call in each.calls}
        left = [c for c in turn.calls if not (call_key(c) in made and first[call_key(c)] is turn)]
        return [turn.model_copy(update={"calls": left})] if left else []


def _gist(step: Step) -> str:
    calls = "; ".join(f"{call.tool} {dump(call.arguments)}" for call in step.calls)
    return (step.malformed.text if step.malformed else calls or step.answer or "")[:300]
