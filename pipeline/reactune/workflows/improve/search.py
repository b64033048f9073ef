"""Searches for a run that succeeds, among the runs that a student almost wrote.

Sampling again finds few, because a tuned student is sure even when it is wrong. So a *branch* keeps
a failed run up to a token, takes another token there, and lets the student finish the run. Branches
are tried from the likeliest down, and a branch that fails gives further branches.
"""

import heapq
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

from reactune.agent.escalation import action_offset
from reactune.agent.loop import Agent
from reactune.agent.policies import Model, ModelPolicy
from reactune.agent.student import student_endpoint
from reactune.collection.runner import Sample
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Call, Step, Trajectory
from reactune.core.words import words
from reactune.evaluation.arms import Arm
from reactune.evaluation.evaluator import Player
from reactune.evaluation.live import LiveTasks
from reactune.llm.retries import OnRetry
from reactune.store.tasks import Task
from reactune_serve.base.json_values import Json
from reactune_serve.engines.server import Server
from reactune_serve.protocols.next_best import Alternative, continue_reply, list_alternatives
from reactune_serve.protocols.replies import Reply

_LOGPROB_FIELDS: Json = {"logprobs": True, "top_logprobs": 10}
_CALL_LABELS = ("Action", "<tool_call>")


class SearchTasks(LiveTasks):
    """Plays each task as a search. Its run is the success that was found, or else a failure."""

    def plan(self, arm: Arm, setup: str) -> dict[str, Sample]:
        """Return the jobs by id. A search with more branches is another job."""
        return super().plan(arm, fingerprint([setup, "search", self.config.improve.branches]))

    @asynccontextmanager
    async def open_player(self, arm: Arm, server: Server | None) -> AsyncIterator[Player]:
        """Connect to the student, and yield the function that searches one task."""
        assert server
        async with student_endpoint(server) as endpoint:

            async def search_task(task: Task) -> Trajectory:
                return await search(arm.agent, endpoint, task, self.config.improve.branches)

            yield self.make_player(search_task)


@dataclass(frozen=True, order=True)
class _Branch:
    """The start of a run that has not been tried."""

    cost: float
    """How much less likely the student finds it than its own first choice, as a log-ratio."""
    opening: str = ""
    """The text with which the step after `history` must start."""
    history: Sequence[Step] = field(default=(), compare=False)


class _DeadEndError(Exception):
    """A branch has reached a point from which an earlier one has already failed."""


async def search(agent: Agent, student: Model, task: Task, max_branches: int) -> Trajectory:
    """Return the first run of `task` that succeeds. If none does, return the student's own run."""
    waiting = [_Branch(0)]
    visited: set[str] = set()
    runs = []
    for _ in range(1 + max_branches):
        if not waiting:
            break
        policy = _BranchPolicy(agent, student, heapq.heappop(waiting), visited)
        with suppress(_DeadEndError):
            run = await agent.run(policy, task, policy.branch.history)
            runs.append(run)
            if run.outcome is None:  # There was an outage.
                return run
            if run.outcome == "success" and not policy.has_guessed(run, runs[0]):
                return run
            for branch in policy.further_branches(run):
                heapq.heappush(waiting, branch)
    return runs[0]


@dataclass
class _BranchPolicy:
    """Has the student write the rest of one branch, and keeps its doubts at each step."""

    agent: Agent
    student: Model
    branch: _Branch
    visited: set[str]
    """What the runs of this search had done and seen before each of their steps."""
    _replies: list["_FirstReply"] = field(default_factory=list)

    async def step(self, run: Trajectory, on_retry: OnRetry) -> Step:
        opening = self.branch.opening
        if self._replies:
            opening = ""
            situation = fingerprint([self._effect_of(call) for call in run.calls])
            if situation in self.visited:
                raise _DeadEndError
            self.visited.add(situation)
        self._replies.append(_FirstReply(self.student, opening))
        # The usual policy also replaces an invented value with a grounded one.
        return await ModelPolicy(self.agent, self._replies[-1], "student").step(run, on_retry)

    def further_branches(self, run: Trajectory) -> Iterator[_Branch]:
        """Yield the branches that leave `run` after the place where it left its own parent."""
        for index, first in enumerate(self._replies, start=len(self.branch.history)):
            if first.reply and index < len(run.steps):
                for other in self._worth_trying(first.opening, first.reply, run.steps[index]):
                    opening = first.opening + other.opening
                    yield _Branch(self.branch.cost + other.cost, opening, run.steps[:index])

    def has_guessed(self, run: Trajectory, first_run: Trajectory) -> bool:
        """Return whether the branch only put a word into the answer that the run has not seen.

        The checker passes such a lucky guess, but it would teach the student to invent answers.
        """
        is_branch_in_answer = len(run.steps) == len(self.branch.history) + 1
        if self.agent.environment.state or not is_branch_in_answer:
            return False
        results = [call.observation or "" for call in run.calls]
        seen = " ".join([*run.user_texts, *results, first_run.answer or ""])
        return not set(words(run.answer or "")) <= set(words(seen))

    def _effect_of(self, call: Call) -> list[object]:
        """Two reads with one result are the same to the rest of a run. Two writes are not."""
        write_tools = self.agent.write_tools
        if call.tool in write_tools or (self.agent.environment.state and not write_tools):
            return [call.tool, call.observation, call.arguments]
        return [call.tool, call.observation]

    def _worth_trying(self, opening: str, reply: Reply, step: Step) -> Iterator[Alternative]:
        """Leave out the alternatives that would only reword a thought, or an unchecked answer."""
        is_terse = bool(self.agent.view and self.agent.view.is_terse)
        start = action_offset(reply.message.get("content") or "", terse=is_terse) - len(opening)
        checks_state = self.agent.environment.state is not None
        has_tried_answer = step.answer is not None
        for other in list_alternatives(reply.logprobs, reply.top_logprobs):
            if len(other.prefix) + len(other.token) <= start:
                continue
            is_first_token = len(other.prefix) <= start
            if not checks_state or (is_first_token and self._may_start_call(other.token)):
                yield other
            elif is_first_token and not has_tried_answer:
                has_tried_answer = True
                yield other
            elif not is_first_token and step.answer is None:
                yield other

    def _may_start_call(self, token: str) -> bool:
        names = (*_CALL_LABELS, *(tool.name for tool in self.agent.specs))
        text = token.strip()
        return any(name.startswith(text) or text.startswith(name) for name in names)


@dataclass
class _FirstReply:
    """Implements `Model` for one step. It keeps the first reply, which starts with `opening`."""

    student: Model
    opening: str
    reply: Reply | None = None
    """Its log-probabilities are those of the tokens after the opening."""

    @property
    def model(self) -> str | None:
        return self.student.model

    async def complete(self, request: Json, task_id: str, on_retry: OnRetry) -> Reply:
        async def ask(changed: Json) -> Reply:
            return await self.student.complete(changed | _LOGPROB_FIELDS, task_id, on_retry)

        if self.reply:  # This is the second try, with grounded values.
            return await self.student.complete(request, task_id, on_retry)
        if self.opening:
            self.reply = await continue_reply(request, self.opening, ask)
        else:
            self.reply = await ask(request)
        return replace(self.reply, request=request)
