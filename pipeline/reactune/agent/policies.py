"""The policies that write a run's steps: one model, or a cascade of student and teacher."""

import asyncio
import time
from dataclasses import dataclass, replace
from typing import Protocol

from reactune.agent.escalation import confidence, failed_calls, is_stuck
from reactune.agent.loop import Agent
from reactune.core.delta import make_delta
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Exchange, Role, Step, Trajectory
from reactune.llm.client import RejectedError, RequestError
from reactune.llm.retries import OnRetry
from reactune.store.tasks import Task
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.cascade import (
    STUDENT_DOWN,
    STUDENT_REFUSED,
    STUDENT_SLOW,
    Cascade,
    EscalationError,
)
from reactune_serve.gateway.contracts import TEACHERS_CALL_TYPE
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.next_best import LOGPROB_FIELDS, second_guess
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.usage import total_usage


class Model(Protocol):
    """Answers chat requests. It is an endpoint, or a cache in front of one."""

    @property
    def model(self) -> str | None:
        """Return the model's name, once it is known."""

    async def complete(self, request: Json, task_id: str, on_retry: OnRetry) -> Reply:
        """Send a chat request."""


@dataclass(frozen=True)
class ModelPolicy:
    """Lets one model write every step."""

    agent: Agent
    endpoint: Model
    role: Role = "teacher"
    memory: dict[str, Reply] | None = None
    """If set, it keeps the replies, so that running a task again repeats no request."""

    async def run(self, task: Task) -> Trajectory:
        """Run one task to its end."""
        run = await self.agent.run(self, task)
        run.origin.name = self.endpoint.model or ""
        return run

    async def step(self, run: Trajectory, on_retry: OnRetry) -> Step:
        """Ask the model for the run's next step.

        If the step repeats a failed call, try the model's next-best replies, where the agent
        allows second guesses. If it has an invented value, try again with grounded ones only.
        If that fails, stop the run: the gateway would not ask the student again either.
        """
        request = self.agent.request(run.instructions, run.tools, run.turns, self.role)
        reader = self.agent.reader(run.instructions, run.tools, run.turns)
        replies: list[Reply] = []
        started = time.perf_counter()

        async def ask(request: Json) -> Reply:
            replies.append(await self.ask(request, run, on_retry))
            return replies[-1]

        def is_usable(reply: Reply) -> bool:
            step = reader.read(reply)
            return not step.malformed and not is_stuck(step, run.turns)

        may_be_stuck = self.agent.second_guesses > 0 and failed_calls(run.turns)
        if may_be_stuck:
            request |= LOGPROB_FIELDS
        reply = await ask(request)
        if may_be_stuck and is_stuck(reader.read(reply), run.turns):
            reply = await second_guess(request, reply, self.agent.second_guesses, ask, is_usable)
        reply = await reader.grounded(request, reply, ask)
        step = reader.read_grounded(reply)
        if step.malformed and reader.has_invented_value(reply):
            run.stopped = "format_errors"
        step.confidence = confidence(reply.logprobs, terse=reader.terse)
        return self.with_details(step, reply, replies, run, started)

    async def ask(self, request: Json, run: Trajectory, on_retry: OnRetry) -> Reply:
        """Send one request of `run` to the model."""
        task_id = str(run.task_id)
        if self.memory is None:
            return await self.endpoint.complete(request, task_id, on_retry)
        key = fingerprint([self.role, task_id, request])
        if key in self.memory:
            return replace(self.memory[key], cached="exact")
        self.memory[key] = await self.endpoint.complete(request, task_id, on_retry)
        return self.memory[key]

    def with_details(
        self, step: Step, chosen: Reply, replies: list[Reply], run: Trajectory, started: float
    ) -> Step:
        """Complete the step that was read from `chosen`. Its usage is that of all `replies`."""
        step.by = self.role
        step.usage = total_usage(reply.usage for reply in replies)
        step.seconds = round(time.perf_counter() - started, 4)
        step.cached = chosen.cached
        step.exchange = Exchange(
            request_delta=make_delta(_last_request(run), replies[0].request),
            reply=chosen.message,
            finish_reason=chosen.finish_reason,
        )
        return step


@dataclass(frozen=True)
class CascadePolicy:
    """Lets the gateway's cascade decide whether the student or the teacher writes each step."""

    cascade: Cascade
    student: ModelPolicy
    """Its agent writes the request that a client would send to the gateway, prompt included."""
    teacher: ModelPolicy

    async def run(self, task: Task) -> Trajectory:
        """Run one task to its end.

        A run in which the student was down is an infrastructure error. Otherwise it would count
        as the student's success, though the teacher did the work.
        """
        run = await self.teacher.agent.run(self, task)
        for step in run.steps:
            if step.exchange and (outage := student_outage(step.exchange.escalation)):
                run.stopped, run.outcome, run.error = "error", None, outage
        return run

    async def step(self, run: Trajectory, on_retry: OnRetry) -> Step:
        """Return the student's next step, or the teacher's with the reason for the escalation."""
        try:
            return await self._student_step(run, on_retry)
        except EscalationError as error:
            escalation = error.record
        step = await self.teacher.step(run, on_retry)
        assert step.exchange
        step.exchange.escalation = escalation
        return step

    async def _student_step(self, run: Trajectory, on_retry: OnRetry) -> Step:
        """Return the student's step. Raise `EscalationError` if the teacher must write it."""
        body = self.student.agent.request(run.instructions, run.tools, run.turns)
        replies: list[Reply] = []
        started = time.perf_counter()

        async def ask(request: Json) -> Reply:
            try:
                async with asyncio.timeout(self.cascade.settings.student_timeout_s):
                    replies.append(await self.student.ask(request, run, on_retry))
            except TimeoutError:
                raise EscalationError(STUDENT_SLOW, detail="It gave no reply in time.") from None
            except RejectedError as error:
                raise EscalationError(STUDENT_REFUSED, detail=str(error)) from None
            except RequestError as error:
                raise EscalationError(STUDENT_DOWN, detail=str(error)) from None
            return replies[-1]

        prepared = self.cascade.prepare(CHAT, body)
        if self.cascade.settings.call_types.get(prepared.call_type) == "teacher":
            raise EscalationError(TEACHERS_CALL_TYPE, call_type=prepared.call_type)
        attempt = await self.cascade.answer(prepared, body, ask)
        reply = replace(attempt.reply, message=attempt.message)
        step = self.student.agent.dialect.parse(reply.message, run.tools, cut_off=reply.cut_off)
        step.confidence = attempt.confidence
        return self.student.with_details(step, reply, replies, run, started)


def student_outage(escalation: Json | None) -> str | None:
    """Return the run's error text if `escalation` says that the student was down."""
    if escalation and escalation["reason"] == STUDENT_DOWN:
        return f"the student was down ({escalation.get('detail')})"
    return None


def _last_request(run: Trajectory) -> Json:
    """Return the latest request stored in `run`, or `{}` if there is none."""
    last: Json = {}
    for request, _ in run.exchanges():
        last = request
    return last
