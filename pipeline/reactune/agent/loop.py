"""The ReAct loop: ask the model, run its calls, show it the results, repeat.

Start reading at `Agent.run`. The loop itself is `Agent._loop`.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from reactune.agent.budget import Budget, BudgetTracker
from reactune.agent.environment import Environment
from reactune.agent.escalation import failed_calls
from reactune.agent.grounding.checking import grounding_for
from reactune.agent.grounding.reader import StudentReader
from reactune.agent.history import write_history
from reactune.agent.outcomes import set_outcome
from reactune.agent.states import StateError, open_state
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
from reactune.dialects.conversation import preamble
from reactune.llm.client import ContextFullError, RequestError
from reactune.llm.retries import OnRetry
from reactune.prompts.clients import Client
from reactune.prompts.student_view import StudentView
from reactune.prompts.translation import to_terse
from reactune.prompts.unused_fields import without_unused_fields
from reactune.store.tasks import Task
from reactune.tools.base import has_timed_out
from reactune.tools.functions import as_tool
from reactune.tools.state import State
from reactune.tools.threads import in_thread
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import scrub
from reactune_serve.model.control_tokens import unescape
from reactune_serve.model.manifest import ValueRule

Watch = Callable[[Trajectory], None]
"""Is called with the run after each reply and result. Only a watched run can wait for a person."""

_NOT_REPEATED = "Error: this was not done again, because the call that timed out may have worked."


class Policy(Protocol):
    """Writes the steps of a run. It is one model, or a cascade of the student and the teacher."""

    async def step(self, run: Trajectory, on_retry: OnRetry) -> Step:
        """Return the next step of `run`, with its calls still open. It may set `run.stopped`."""


@dataclass
class Agent:
    """Holds an agent's tools, prompt and limits. It has no model, so any policy can run it."""

    environment: Environment
    settings: AgentSettings = field(default_factory=AgentSettings)
    examples: Sequence[Trajectory] = ()
    view: StudentView | None = None
    """For a student, this rewrites a request as it was trained, usually without the prompt."""
    thoughts: str = "full"
    """How much of an earlier step's thought a student was trained to see."""
    second_guesses: int = 0
    """How many next-best replies to try when a step repeats a failed call."""
    grounding: Mapping[str, Sequence[ValueRule]] = field(default_factory=dict)
    """For each of a student's call types, the values that it must copy."""
    call_syntax: str | None = None
    """How a student's chat template writes native calls."""
    write_tools: Sequence[str] = ()
    """The names of the tools that change something."""
    sampling: Json = field(default_factory=lambda: {"temperature": 0})
    budget: Budget = field(default_factory=lambda: Budget(BudgetSettings()))

    def __post_init__(self) -> None:
        tools = [as_tool(tool) for tool in self.environment.tools]
        self._tools = {tool.spec.name: tool for tool in tools}
        if len(self._tools) < len(tools):
            raise InputError("Two tools have the same name. Rename one.")
        for tool in tools:
            if tool.uses_state and not self.environment.state:
                raise InputError(f"{tool.spec.name} takes a state. Set environment.state.")
        self._serial_tools = {*self.settings.serial_tools, *self.write_tools}
        self._serial_tools |= {tool.spec.name for tool in tools if tool.uses_state}
        self.specs = [tool.spec for tool in tools]
        self.dialect = get_dialect(self.settings.dialect)

    async def run(
        self,
        policy: Policy,
        task: Task,
        history: Sequence[Step] = (),
        *,
        watch: Watch | None = None,
        parent: "RunContext | None" = None,
    ) -> Trajectory:
        """Run one task to its end and check the answer.

        A failure is recorded in the run; only `InputError` is raised. `history` holds steps that
        this run took earlier, which count towards the budget but no other limit. The task's own
        history counts towards nothing. A run with a `parent` spends the parent's budget, and its
        answer is not checked.
        """
        run = self.start(task, history)
        task_budget = parent.task_budget if parent else self.budget.for_task(run)
        try:
            async with open_state(self.environment, task, run) as state:
                context = RunContext(
                    self, policy, task, run, task_budget, watch, bool(parent), state
                )
                await self._run_in_time(context)
                if parent:
                    parent.run.warnings += run.warnings
                else:
                    await in_thread(lambda: set_outcome(run, task, self.environment, state))
        except StateError as error:
            run.stopped, run.outcome, run.error = "error", None, str(error)
        return run

    async def _run_in_time(self, context: "RunContext") -> None:
        """Run the loop under the time limit, and note in the run why and when it stopped."""
        run, task = context.run, context.task
        started = time.perf_counter()
        try:
            async with asyncio.timeout(self.settings.timeout_s) as deadline:
                if self.environment.context:
                    run.turns[0] = await _add_context(task.first_turn(), self.environment.context)
                run.stopped = await self._loop(context, deadline)
        except TimeoutError:
            run.stopped = "timeout"
        except ContextFullError:
            run.stopped = "context"
        except RequestError as error:
            run.stopped, run.error = "error", str(error)
        run.seconds = round(time.perf_counter() - started, 4)

    async def _loop(self, context: "RunContext", deadline: asyncio.Timeout) -> Stopped:
        """Add steps to the run until it ends, and return why it ended."""

        def extend_deadline(seconds: float) -> None:
            # Time lost to an endpoint's failures does not count against the run.
            deadline.reschedule((deadline.when() or 0) + seconds)

        run = context.run
        if run.answer is not None:
            return "answer"
        # A resumed run may have calls that are still without a result.
        if run.steps and (stopped := await self._run_calls(context)):
            return stopped

        format_errors = tool_errors = 0
        for _ in range(self.settings.max_steps):
            if context.task_budget.exhausted:
                return "budget"
            if self.budget.total.exhausted:
                return "run_budget"

            step = await context.policy.step(run, extend_deadline)
            step.answer = unescape(step.answer)
            run.turns.append(step)
            self.budget.charge(run, context.task_budget)
            context.notify_watcher()
            if step.answer is not None:
                return "answer"
            if run.stopped:
                return run.stopped

            if step.malformed:
                format_errors += 1
            if format_errors > self.settings.max_format_errors:
                return "format_errors"
            self._add_feedback(step)

            if stopped := await self._run_calls(context):
                return stopped
            if any(call.failed for call in step.calls):
                tool_errors += 1
            if tool_errors > self.settings.max_tool_errors:
                return "tool_errors"
            if self.settings.give_up_on_repeat and _failed_again(step, run.turns[:-1]):
                return "tool_errors"
        return "max_steps"

    async def _run_calls(self, context: "RunContext") -> Stopped | None:
        """Run the last step's open calls. If one stays open, return why the run must stop."""

        async def run_call(call: Call) -> None:
            if call.tool in self.write_tools and _may_have_run(call, context.run):
                call.observation, call.failed = _NOT_REPEATED, True
            else:
                await self._tools[call.tool].run(call, context)
            context.notify_watcher()

        calls = [call for call in context.run.steps[-1].calls if call.observation is None]
        batches = [calls]
        if any(call.tool in self._serial_tools for call in calls):
            batches = [[call] for call in calls]
        for batch in batches:
            await asyncio.gather(*map(run_call, batch))
            if any(call.observation is None for call in batch):
                # A tool that stops the run sets the reason. Otherwise it waits for a person.
                return context.run.stopped or "question"
        return None

    def _add_feedback(self, step: Step) -> None:
        """Give a malformed step the error text that the model will see next."""
        if step.malformed:
            step.malformed.feedback = f"Error: {step.malformed.detail} {self.dialect.reminder}"

    def start(self, task: Task, history: Sequence[Step] = ()) -> Trajectory:
        """Return a new run that holds the task's first turn and a copy of `history`."""
        run = Trajectory(
            id=task.id,
            task_id=task.id,
            group=task.group,
            instructions=self.settings.instructions,
            tools=self.specs,
            turns=[task.first_turn(), *(step.model_copy(deep=True) for step in history)],
            origin=Origin(kind="model", name="", dialect=self.dialect.name),
        )
        for step in run.steps:
            self._add_feedback(step)
        return run

    def request(
        self,
        instructions: str,
        tools: Sequence[ToolSpec],
        turns: Sequence[UserTurn | Step],
        recipient: Role | None = None,
    ) -> Json:
        """Return the chat request for the step after `turns`.

        The steps that `recipient` wrote include the opaque fields that its provider wants back.
        """
        request = preamble(self.dialect, instructions, tools)
        match = None
        if self.view:
            request, match = self.view.own_opening(request)
        example_turns = [turn for example in self.examples for turn in example.turns]
        request["messages"] += write_history(
            self.dialect, [*example_turns, *turns], tools, self.thoughts, recipient
        )
        if match:
            unused = match.prompt.unused_fields
            request["messages"] = without_unused_fields(request["messages"], unused)
        if self.view and self.view.is_terse:
            request["messages"] = to_terse(request["messages"], Client(self.dialect, tools))
        request["max_tokens"] = self.settings.max_tokens
        if self.dialect.stop:
            request["stop"] = list(self.dialect.stop)
        return request | self.sampling

    def reader(
        self, instructions: str, tools: Sequence[ToolSpec], turns: Sequence[UserTurn | Step]
    ) -> StudentReader:
        """Return what reads the reply to `request` with the same arguments."""
        client = Client(self.dialect, tools, knows_tools=True)
        if not self.view:
            return StudentReader(client)
        grounding = None
        if self.grounding:
            _, match = self.view.own_opening(preamble(self.dialect, instructions, tools))
            grounding = grounding_for(self.grounding, match, turns)
        return StudentReader(client, self.view.is_terse, grounding, self.call_syntax)

    def base_request(self) -> Json:
        """Return the part that all requests share: prompt, examples and sampling settings."""
        return self.request(self.settings.instructions, self.specs, ())


@dataclass(frozen=True)
class RunContext:
    """Holds the state of one run in progress. Tools see it as a `ToolContext`."""

    agent: Agent
    policy: Policy
    task: Task
    run: Trajectory
    task_budget: BudgetTracker
    watch: Watch | None
    nested: bool
    state: State | None

    @property
    def settings(self) -> AgentSettings:
        """Return the agent's limits."""
        return self.agent.settings

    @property
    def can_wait(self) -> bool:
        """Return whether the run can pause until a person answers."""
        return self.watch is not None and not self.nested

    async def run_subtask(self, task: Task, watch: Watch) -> Trajectory:
        """Run `task` with the same agent, policy and budget."""
        return await self.agent.run(self.policy, task, watch=watch, parent=self)

    def notify_watcher(self) -> None:
        """Show the run so far to `watch`, if there is one."""
        if self.watch:
            self.watch(self.run)


def _may_have_run(call: Call, run: Trajectory) -> bool:
    """Return whether the same call ran out of time earlier, so that its effect is unknown."""
    same_calls = (c for c in run.calls if (c.tool, c.arguments) == (call.tool, call.arguments))
    return any(map(has_timed_out, same_calls))


def _failed_again(step: Step, earlier_turns: Sequence[UserTurn | Step]) -> bool:
    """Return whether a call that failed in `step` had already failed before."""
    return bool(failed_calls([step]) & failed_calls(earlier_turns))


async def _add_context(turn: UserTurn, find_context: Callable[[str], str]) -> UserTurn:
    """Return the user's turn with the text that the environment puts before the question."""
    try:
        turn.context = await in_thread(lambda: find_context(turn.text))
    except Exception as error:
        raise RequestError(scrub(f"its context failed: {type(error).__name__}: {error}")) from None
    return turn
