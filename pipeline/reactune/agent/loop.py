"""The ReAct loop: ask the model, run its calls, show it the results, repeat."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from reactune.agent.client import ContextFullError, Endpoint, Reply, RequestError
from reactune.agent.environment import Environment
from reactune.agent.quirks import with_provider_fields
from reactune.agent.tools import Tool, in_thread
from reactune.config.schema import AgentSettings
from reactune.dialects import get_dialect
from reactune.dialects.base import dump
from reactune.dialects.conversation import preamble, write_turns
from reactune.store.delta import make_delta
from reactune.tasks import Task
from reactune.trajectory import (
    Exchange,
    Json,
    Origin,
    Step,
    Stopped,
    ToolSpec,
    Trajectory,
    UserTurn,
)
from reactune_serve.control_tokens import unescape
from reactune_serve.errors import InputError
from reactune_serve.secrets import scrub

_BYTES_PER_TOKEN = 3  # Only for a budget, where the endpoint reports no usage.


@dataclass
class Agent:
    """Everything about an agent but its model, so that any endpoint can play it."""

    environment: Environment
    settings: AgentSettings = field(default_factory=AgentSettings)
    examples: Sequence[Trajectory] = ()
    send_prompt: bool = True
    """False for a student that has absorbed the instructions and the tool prompt."""
    sampling: Json = field(default_factory=lambda: {"temperature": 0})
    task_tokens: int | None = None

    def __post_init__(self) -> None:
        tools = [Tool(function) for function in self.environment.tools]
        self._tools = {tool.spec.name: tool for tool in tools}
        if len(self._tools) < len(tools):
            raise InputError("Two tools have the same name. Rename one.")
        self.specs = [tool.spec for tool in tools]
        self.dialect = get_dialect(self.settings.dialect)

    def opening(self) -> Json:
        """What every request starts with: the prompt, the examples and the sampling settings."""
        return self.request(self.settings.instructions, self.specs, ())

    def request(
        self, instructions: str, tools: Sequence[ToolSpec], turns: Sequence[UserTurn | Step]
    ) -> Json:
        """The request for the step that follows `turns`."""
        request: Json = {"messages": []}
        if self.send_prompt:
            request = preamble(self.dialect, instructions, tools)
        shown = [*(turn for example in self.examples for turn in example.turns), *turns]
        request["messages"] += [w.message for w in write_turns(self.dialect, shown, tools)]
        stop = {"stop": list(self.dialect.stop)} if self.dialect.stop else {}
        return request | {"max_tokens": self.settings.max_tokens} | stop | self.sampling

    async def run(self, endpoint: Endpoint, task: Task) -> Trajectory:
        """Run one task to its end and check the answer. Only `EndpointError` escapes."""
        run = Trajectory(
            id=task.id,
            task_id=task.id,
            group=task.group,
            instructions=self.settings.instructions,
            tools=self.specs,
            turns=[UserTurn(text=task.question)],
            origin=Origin(kind="model", name=endpoint.model or "", dialect=self.dialect.name),
        )
        started = time.perf_counter()
        try:
            async with asyncio.timeout(self.settings.timeout_s) as deadline:
                run.stopped = await self._loop(endpoint, task, run, deadline)
        except TimeoutError:
            run.stopped = "timeout"
        except ContextFullError:
            run.stopped = "context"
        except RequestError as error:
            run.stopped, run.error = "error", str(error)
        run.seconds = round(time.perf_counter() - started, 4)
        await in_thread(lambda: judge(run, task, self.environment))
        return run

    async def _loop(
        self, endpoint: Endpoint, task: Task, run: Trajectory, deadline: asyncio.Timeout
    ) -> Stopped:
        def postpone(seconds: float) -> None:
            deadline.reschedule((deadline.when() or 0) + seconds)

        request, sent = self.request(run.instructions, self.specs, run.turns), Json()
        history = request["messages"]
        calls = sum(len(example.calls) for example in self.examples)
        tokens = format_errors = tool_errors = 0
        for _ in range(self.settings.max_steps):
            if self.task_tokens and tokens >= self.task_tokens:
                return "budget"
            asked = time.perf_counter()
            reply = await endpoint.complete(request | {"messages": history}, task.id, postpone)
            step = self._step(reply, sent, time.perf_counter() - asked)
            run.turns.append(step)
            sent, tokens = reply.request, tokens + _tokens(reply)
            if step.answer is not None:
                step.answer = unescape(step.answer)
                return "answer"
            if step.malformed:
                format_errors += 1
                if format_errors > self.settings.max_format_errors:
                    return "format_errors"
                step.malformed.feedback = f"Error: {step.malformed.detail} {self.dialect.reminder}"
            for call in step.calls:
                await self._tools[call.tool].run(call, task, self.settings.tool_timeout_s)
            tool_errors += any(call.failed for call in step.calls)
            if tool_errors > self.settings.max_tool_errors:
                return "tool_errors"
            said, *results = (
                w.message for w in write_turns(self.dialect, [step], self.specs, calls)
            )
            history = [*history, with_provider_fields(said, reply.message), *results]
            calls += len(step.calls)
        return "max_steps"

    def _step(self, reply: Reply, last_request: Json, seconds: float) -> Step:
        cut_off = reply.finish_reason == "length"
        step = self.dialect.parse(reply.message, self.specs, cut_off=cut_off)
        step.usage, step.seconds = reply.usage, round(seconds, 4)
        step.exchange = Exchange(
            request_delta=make_delta(last_request, reply.request),
            reply=reply.message,
            finish_reason=reply.finish_reason,
        )
        return step


def judge(run: Trajectory, task: Task, environment: Environment) -> None:
    """Set the run's outcome. With nothing to check against, an answer is unverified."""
    if run.stopped == "error":
        run.outcome = None
    elif run.answer is None:
        run.outcome = "failure"
    else:
        verdict, run.error = None, None
        try:
            verdict = environment.checker(run.answer, task) if environment.checker else None
        except Exception as error:
            run.error = scrub(f"the checker raised {type(error).__name__}: {error}")
        run.outcome = "unverified" if verdict is None else "success" if verdict else "failure"


def _tokens(reply: Reply) -> int:
    if reply.usage:
        return reply.usage.prompt_tokens + reply.usage.completion_tokens
    return len(dump([reply.request, reply.message]).encode()) // _BYTES_PER_TOKEN
