"""Evaluation by replay: the model runs a logged task, and its calls get the logged results.

A call that the log does not hold ends the run as unverified. Such a run counts as not covered.
"""

import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import takewhile

from reactune.agent.student import student_endpoint
from reactune.core.json_values import dump, fingerprint
from reactune.core.trajectory import Step, Trajectory, UserTurn
from reactune.evaluation.arms import Arm
from reactune.evaluation.evaluator import Player
from reactune.evaluation.logged import (
    ask_for_step,
    call_key,
    find_difference,
    normalise,
)
from reactune.evaluation.metrics import ratio
from reactune.llm.client import ContextFullError, Endpoint, RequestError
from reactune_serve.base.json_values import Json
from reactune_serve.engines.server import Server

_MAX_SUMMARY_CHARACTERS = 300


class Replay:
    """The `replay` mode of evaluation.

    With `recorded`, the runs come from a recording of another agent. A recorded request cannot be
    rewritten for another history, so the model must then make its calls in the logged order.
    """

    mode = "replay"
    samples = 1

    def __init__(self, runs: Sequence[Trajectory], recorded: bool) -> None:
        self.runs = runs
        self._recorded = recorded

    def logged_runs(self) -> list[Trajectory]:
        """Return the logged runs, with the same task ids as their replays."""
        return [run.model_copy(update={"task_id": run.id}) for run in self.runs]

    def plan(self, arm: Arm, setup: str) -> dict[str, Trajectory]:
        """Return one job for each logged run, by id."""
        return {
            fingerprint([setup, arm.agent.base_request(), run.to_line()]): run for run in self.runs
        }

    @asynccontextmanager
    async def open_player(self, arm: Arm, server: Server | None) -> AsyncIterator[Player]:
        """Connect to the arm's server, and yield the function that replays one run."""
        assert server
        async with student_endpoint(server) as endpoint:
            yield lambda logged: self.play(arm, endpoint, logged)

    def score(self, runs: Sequence[Trajectory]) -> Json:
        """Count the runs that the log covers, and list where each first differed from it."""
        completed = [run for run in runs if run.outcome is not None]
        divergences = [
            {"task": run.task_id, **run.divergence} for run in completed if run.divergence
        ]
        covered = sum(run.outcome != "unverified" for run in completed)
        return {
            "covered": covered,
            "coverage": ratio(covered, len(completed), digits=4),
            "diverged": dict(Counter(divergence["how"] for divergence in divergences)),
            "divergences": divergences,
        }

    async def play(self, arm: Arm, endpoint: Endpoint, logged: Trajectory) -> Trajectory:
        """Replay one logged run with the arm's model, and return the model's run."""
        start = next(index for index, turn in enumerate(logged.turns) if self._is_playable(turn))
        run = Trajectory(
            id="",
            task_id=logged.id,
            turns=[turn.model_copy(update={"exchange": None}) for turn in logged.turns[:start]],
            outcome="failure",
            origin=logged.origin,
        )
        started = time.perf_counter()
        try:
            await self._follow_log(arm, endpoint, logged, run)
        except ContextFullError:
            run.stopped = "context"
        except RequestError as error:
            run.stopped, run.outcome, run.error = "error", None, str(error)
        run.seconds = round(time.perf_counter() - started, 4)
        return run

    def _is_playable(self, turn: UserTurn | Step) -> bool:
        """Return whether the model can be asked for this turn. Other turns are copied."""
        return isinstance(turn, Step) and (turn.exchange is not None or not self._recorded)

    async def _follow_log(
        self, arm: Arm, endpoint: Endpoint, logged: Trajectory, run: Trajectory
    ) -> None:
        """Add steps to `run` until it ends. Its outcome starts as a failure."""
        remaining = logged.turns[len(run.turns) :]
        max_steps = max(arm.agent.settings.max_steps, len(logged.steps))
        while remaining:
            if len(run.steps) >= max_steps:
                run.stopped = "max_steps"
                return
            expected = remaining[0]
            if isinstance(expected, UserTurn) or not self._is_playable(expected):
                run.turns.append(remaining.pop(0))
                continue

            history = run.turns
            if self._recorded:
                history = logged.turns[: -len(remaining)]
            step = await ask_for_step(arm.agent, endpoint, logged, history, self._recorded)
            run.turns.append(step)
            _record_first_divergence(run, step, expected)
            if step.malformed:
                run.stopped = "format_errors"
                return

            logged_steps = _steps_before_next_user_turn(remaining)
            later_turns = remaining[len(logged_steps) :]
            if step.answer is None:
                if not self._fill_in_results(run, logged_steps):
                    run.outcome = "unverified"
                    return
                remaining = [*self._steps_left(logged_steps, step), *later_turns]
            elif normalise(step.answer) == normalise(logged_steps[-1].answer):
                remaining = later_turns
            else:
                run.stopped = "answer"
                if later_turns:  # The log cannot tell what the user would say to this answer.
                    run.outcome = "unverified"
                return
        run.stopped, run.outcome = "answer", "success"

    def _fill_in_results(self, run: Trajectory, logged_steps: list[Step]) -> bool:
        """Give the calls of the run's last step their logged results.

        Returns whether every call has one.
        """
        *earlier_steps, step = run.steps
        # With its own earlier steps, a call that the model repeats gets the same result again.
        sources = [*logged_steps, *earlier_steps]
        if self._recorded:
            sources = logged_steps[:1]
        known = {call_key(call): call for source in reversed(sources) for call in source.calls}
        for call in step.calls:
            if match := known.get(call_key(call)):
                call.observation, call.failed = match.observation, match.failed
        return all(call_key(call) in known for call in step.calls)

    def _steps_left(self, logged_steps: list[Step], step: Step) -> list[Step]:
        """Return the logged steps without the calls that the model has just made in `step`.

        If several logged steps hold the same call, only the first of them loses it.
        """
        if self._recorded:
            return logged_steps[1:] if logged_steps[0].calls else logged_steps
        unmatched = {call_key(call) for call in step.calls}
        left = []
        for logged_step in logged_steps:
            if not logged_step.calls:
                left.append(logged_step)
                continue
            calls = [call for call in logged_step.calls if call_key(call) not in unmatched]
            unmatched -= {call_key(call) for call in logged_step.calls}
            if calls:
                left.append(logged_step.model_copy(update={"calls": calls}))
        return left


def _steps_before_next_user_turn(turns: Sequence[UserTurn | Step]) -> list[Step]:
    leading = takewhile(lambda turn: isinstance(turn, Step), turns)
    return [turn for turn in leading if isinstance(turn, Step)]


def _record_first_divergence(run: Trajectory, step: Step, expected: Step) -> None:
    how = find_difference(step, expected)
    if how and not run.divergence:
        run.divergence = {
            "step": len(run.steps),
            "how": how,
            "logged": _summarise_step(expected),
            "said": _summarise_step(step),
        }


def _summarise_step(step: Step) -> str:
    if step.malformed:
        text = step.malformed.text
    elif step.calls:
        text = "; ".join(f"{call.tool} {dump(call.arguments)}" for call in step.calls)
    else:
        text = step.answer or ""
    return text[:_MAX_SUMMARY_CHARACTERS]
