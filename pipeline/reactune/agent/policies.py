"""Who writes a run's steps: one model, or the gateway's cascade played inside the loop."""

import time
from dataclasses import dataclass, replace
from typing import Protocol

from reactune.agent.escalation import caution, confidence, failed_calls, is_stuck, step_fault
from reactune.agent.loop import Agent, OnRetry
from reactune.core.delta import make_delta
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Exchange, Role, Step, Trajectory
from reactune.llm.client import ContextFullError
from reactune.store.tasks import Task
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.protocols.next_best import SCORED, second_guess
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.usage import total_usage


class Model(Protocol):
    @property
    def model(self) -> str | None: ...

    async def complete(self, request: Json, task_id: str, on_retry: OnRetry) -> Reply: ...


@dataclass(frozen=True)
class ModelPolicy:
    agent: Agent
    endpoint: Model
    role: Role = "teacher"
    memory: dict[str, Reply] | None = None
    """If given, a task's request is sent once, however often it is played."""

    async def run(self, task: Task) -> Trajectory:
        run = await self.agent.run(self, task)
        run.origin.name = self.endpoint.model or ""
        return run

    async def step(self, run: Trajectory, on_retry: OnRetry) -> Step:
        request = self.agent.request(run.instructions, run.tools, run.turns, self.role)
        asked = time.perf_counter()
        may_stick = self.agent.second_guesses and failed_calls(run.turns)
        request |= SCORED if may_stick else {}
        reply = await self._reply(request, str(run.task_id), on_retry)
        if may_stick and is_stuck(self._parse(reply, run), run.turns):
            reply = await self._second_guess(request, reply, run, on_retry)
        step = self._parse(reply, run)
        step.by, step.usage, step.confidence = self.role, reply.usage, confidence(reply.logprobs)
        step.seconds, step.cached = round(time.perf_counter() - asked, 4), reply.cached
        *_, before = Json(), *(request for request, _ in run.exchanges())
        step.exchange = Exchange(
            request_delta=make_delta(before, reply.request),
            reply=reply.message,
            finish_reason=reply.finish_reason,
        )
        return step

    def _parse(self, reply: Reply, run: Trajectory) -> Step:
        cut_off = reply.cut_off
        return self.agent.dialect.parse(reply.message, run.tools, cut_off=cut_off)

    async def _second_guess(
        self, request: Json, first: Reply, run: Trajectory, on_retry: OnRetry
    ) -> Reply:
        """Whichever reply stands has the usage of them all."""
        used = [first.usage]

        async def ask(request: Json) -> Reply:
            used.append((reply := await self._reply(request, str(run.task_id), on_retry)).usage)
            return reply

        def is_sound(reply: Reply) -> bool:
            return not ((step := self._parse(reply, run)).malformed or is_stuck(step, run.turns))

        best = await second_guess(request, first, self.agent.second_guesses, ask, is_sound)
        return replace(best, request=first.request, usage=total_usage(used))

    async def _reply(self, request: Json, task_id: str, on_retry: OnRetry) -> Reply:
        if self.memory is None:
            return await self.endpoint.complete(request, task_id, on_retry)
        key = fingerprint([self.role, task_id, request])
        if key in self.memory:
            return replace(self.memory[key], cached="exact")
        self.memory[key] = await self.endpoint.complete(request, task_id, on_retry)
        return self.memory[key]


@dataclass(frozen=True)
class Cascade:
    """A student that is down is an infrastructure error here, so that it cannot pass as right."""

    student: ModelPolicy
    teacher: ModelPolicy
    settings: GatewaySettings

    async def run(self, task: Task) -> Trajectory:
        return await self.teacher.agent.run(self, task)

    async def step(self, run: Trajectory, on_retry: OnRetry) -> Step:
        escalation: Json = {"reason": caution(run.turns, self.settings)}
        if not escalation["reason"]:
            try:
                attempt = await self.student.step(run, on_retry)
            except ContextFullError:
                escalation = {"reason": "student_refused"}
            else:
                assert attempt.exchange
                cut_off = "does_not_parse" if attempt.exchange.finish_reason == "length" else None
                if not (fault := cut_off or step_fault(attempt, run.turns, self.settings)):
                    return attempt
                escalation = {"reason": fault, "student_reply": attempt.exchange.reply}
        step = await self.teacher.step(run, on_retry)
        assert step.exchange
        step.exchange.escalation = escalation
        return step
