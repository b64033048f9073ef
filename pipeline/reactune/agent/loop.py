"""The ReAct loop: ask the model, run its calls, show it the results, repeat."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from reactune.agent.budget import Budget, BudgetTracker
from reactune.agent.environment import Environment
from reactune.agent.escalation import failed_calls
from reactune.config.agent import AgentSettings, BudgetSettings
from reactune.core.trajectory import (
    Call,
    Origin,
    Role,
    Step,
    Stopped,
    ToolSpec,
    Trajectory,
    UserTurn,
)
from reactune.dialects import get_dialect
from reactune.dialects.conversation import preamble, write_turns
from reactune.dialects.thoughts import with_thought
from reactune.llm.client import ContextFullError, RequestError
from reactune.llm.quirks import with_provider_fields
from reactune.store.tasks import Task
from reactune.tools.functions import as_tool
from reactune.tools.threads import in_thread
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import scrub
from reactune_serve.model.control_tokens import unescape

OnRetry = Callable[[float], None]
"""Hears of the seconds that a failed request and the wait after it cost."""

Watch = Callable[[Trajectory], None]
"""Sees a run after each reply and result. Only a run that is watched can wait for a person."""


class Policy(Protocol):
    """Whoever writes the steps: one model, or a student with a teacher behind it."""

    async def step(self, run: Trajectory, on_retry: OnRetry) -> Step: ...


@dataclass
class Agent:
    """Everything about an agent but its model, so that any policy can play it."""

    environment: Environment
    settings: AgentSettings = field(default_factory=AgentSettings)
    examples: Sequence[Trajectory] = ()
    send_prompt: bool = True
    """False for a student that has absorbed the instructions and the tool prompt."""
    thoughts: str = "full"
    """How much of an earlier step's thought a student was trained to see."""
    second_guesses: int = 0
    """Next-best replies to try for a step that repeats a failed call."""
    sampling: Json = field(default_factory=lambda: {"temperature": 0})
    budget: Budget = field(default_factory=lambda: Budget(BudgetSettings()))

    def __post_init__(self) -> None:
        tools = [as_tool(tool) for tool in self.environment.tools]
        self._tools = {tool.spec.name: tool for tool in tools}
        if len(self._tools) < len(tools):
            raise InputError("Two tools have the same name. Rename one.")
        self.specs = [tool.spec for tool in tools]
        self.dialect = get_dialect(self.settings.dialect)

    def opening(self) -> Json:
        """What every request starts with: the prompt, the examples and the sampling settings."""
        return self.request(self.settings.instructions, self.specs, ())

    def request(
        self,
        instructions: str,
        tools: Sequence[ToolSpec],
        turns: Sequence[UserTurn | Step],
        to: Role | None = None,
    ) -> Json:
        """The request for the step after `turns`. `to` gets its own steps' opaque fields back."""
        request: Json = {"messages": []}
        if self.send_prompt:
            request = preamble(self.dialect, instructions, tools)
        shown, calls = [*(turn for example in self.examples for turn in example.turns), *turns], 0
        for turn in shown:
            written = write_turns(self.dialect, [with_thought(turn, self.thoughts)], tools, calls)
            said, *results = (each.message for each in written)
            if isinstance(turn, Step):
                calls += len(turn.calls)
                if to and turn.exchange and turn.by == to:
                    said = with_provider_fields(said, turn.exchange.reply)
            request["messages"] += [said, *results]
        stop = {"stop": list(self.dialect.stop)} if self.dialect.stop else {}
        return request | {"max_tokens": self.settings.max_tokens} | stop | self.sampling

    def start(self, task: Task, history: Sequence[Step] = ()) -> Trajectory:
        run = Trajectory(
            id=task.id,
            task_id=task.id,
            group=task.group,
            instructions=self.settings.instructions,
            tools=self.specs,
            turns=[UserTurn(text=task.question), *(step.model_copy(deep=True) for step in history)],
            origin=Origin(kind="model", name="", dialect=self.dialect.name),
        )
        for step in run.steps:
            self._give_feedback(step)
        return run

    async def run(
        self,
        policy: Policy,
        task: Task,
        history: Sequence[Step] = (),
        *,
        watch: Watch | None = None,
        parent: "RunContext | None" = None,
    ) -> Trajectory:
        """Run one task to its end and check the answer. Only `InputError` escapes.

        `history` is steps that are already taken. They count towards the budget and no other limit.
        """
        run, started = self.start(task, history), time.perf_counter()
        task_budget = parent.task_budget if parent else self.budget.for_task(run)
        context = RunContext(self, policy, task, run, task_budget, watch, nested=bool(parent))
        try:
            async with asyncio.timeout(self.settings.timeout_s) as deadline:
                if self.environment.context:
                    run.turns[0] = await _with_context(task.question, self.environment.context)
                run.stopped = await self._loop(context, deadline)
        except TimeoutError:
            run.stopped = "timeout"
        except ContextFullError:
            run.stopped = "context"
        except RequestError as error:
            run.stopped, run.error = "error", str(error)
        run.seconds = round(time.perf_counter() - started, 4)
        if parent:
            parent.run.warnings += run.warnings
        else:
            await in_thread(lambda: set_outcome(run, task, self.environment))
        return run

    async def _loop(self, context: "RunContext", deadline: asyncio.Timeout) -> Stopped:
        def postpone(seconds: float) -> None:
            deadline.reschedule((deadline.when() or 0) + seconds)

        run, format_errors, tool_errors = context.run, 0, 0
        if run.answer is not None:
            return "answer"
        if run.steps and not await self._act(context):
            return run.stopped or "question"
        for _ in range(self.settings.max_steps):
            if context.task_budget.used >= 1 or self.budget.total.used >= 1:
                return "budget" if context.task_budget.used >= 1 else "run_budget"
            step = await context.policy.step(run, postpone)
            step.answer = unescape(step.answer)
            run.turns.append(step)
            self.budget.charge(run, context.task_budget)
            context.report()
            if step.answer is not None:
                return "answer"
            format_errors += bool(step.malformed)
            if format_errors > self.settings.max_format_errors:
                return "format_errors"
            self._give_feedback(step)
            if not await self._act(context):
                return run.stopped or "question"
            tool_errors += any(call.failed for call in step.calls)
            in_vain = self.settings.give_up_on_repeat and failed_calls([step]) & failed_calls(
                run.turns[:-1]
            )
            if in_vain or tool_errors > self.settings.max_tool_errors:
                return "tool_errors"
        return "max_steps"

    async def _act(self, context: "RunContext") -> bool:
        """Run the last step's open calls. False if one has to wait."""

        async def act(call: Call) -> None:
            await self._tools[call.tool].run(call, context)
            context.report()

        calls = [call for call in context.run.steps[-1].calls if call.observation is None]
        in_order = any(call.tool in self.settings.serial_tools for call in calls)
        for group in ([call] for call in calls) if in_order else [calls]:
            await asyncio.gather(*map(act, group))
            if any(call.observation is None for call in group):
                return False
        return True

    def _give_feedback(self, step: Step) -> None:
        if step.malformed:
            step.malformed.feedback = f"Error: {step.malformed.detail} {self.dialect.reminder}"


@dataclass(frozen=True)
class RunContext:
    """One run in progress. Its tools see it as a `ToolContext`."""

    agent: Agent
    policy: Policy
    task: Task
    run: Trajectory
    task_budget: BudgetTracker
    watch: Watch | None
    nested: bool

    @property
    def settings(self) -> AgentSettings:
        return self.agent.settings

    @property
    def can_wait(self) -> bool:
        return self.watch is not None and not self.nested

    async def run_subtask(self, task: Task, watch: Watch) -> Trajectory:
        return await self.agent.run(self.policy, task, watch=watch, parent=self)

    def report(self) -> None:
        if self.watch:
            self.watch(self.run)


async def _with_context(question: str, context: Callable[[str], str]) -> UserTurn:
    try:
        return UserTurn(text=question, context=await in_thread(lambda: context(question)))
    except Exception as error:
        raise RequestError(scrub(f"its context failed: {type(error).__name__}: {error}")) from None


def set_outcome(run: Trajectory, task: Task, environment: Environment) -> None:
    """Set the run's outcome. With nothing to check against, an answer is unverified."""
    if run.stopped in ("error", "run_budget"):
        run.outcome = None
    elif run.stopped == "question":
        run.outcome = "unverified"
    elif run.answer is None:
        run.outcome = "failure"
    else:
        verdict, run.error = None, None
        try:
            verdict = environment.checker(run.answer, task) if environment.checker else None
        except Exception as error:
            run.error = scrub(f"the checker raised {type(error).__name__}: {error}")
        run.outcome = "unverified" if verdict is None else "success" if verdict else "failure"
