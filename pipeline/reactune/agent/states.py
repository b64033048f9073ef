"""Gives each run its own state, and brings a new state to where a stored run left off.

A state is never stored. It follows from the task and the run's calls, so a correction can start in
the middle of a run without doing any write twice on one state.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from sys import maxsize

from reactune.agent.environment import Environment
from reactune.config.agent import AgentSettings
from reactune.core.trajectory import Call, Trajectory
from reactune.store.tasks import Task
from reactune.tools.base import CUT_NOTE
from reactune.tools.functions import as_tool
from reactune.tools.state import State
from reactune.tools.threads import in_thread
from reactune_serve.base.errors import InputError
from reactune_serve.base.secrets import scrub

_UNCUT = AgentSettings(max_tool_chars=maxsize)


class StateError(Exception):
    """A run's state cannot be made, or its calls no longer give the stored results."""


@asynccontextmanager
async def open_state(
    environment: Environment, task: Task, run: Trajectory
) -> AsyncIterator[State | None]:
    """Yield a new state with the finished calls of `run` made on it, or None if there is none."""
    make_state = environment.state
    if not make_state:
        yield None
        return
    try:
        state = await in_thread(lambda: make_state(task))
    except Exception as error:
        raise StateError(scrub(f"its state failed: {type(error).__name__}: {error}")) from None
    if not isinstance(state, State):
        raise InputError("The environment's state must be of a subclass of reactune.State.")
    try:
        await _repeat_calls(environment, _Restoring(task, run, state))
        yield state
    finally:
        await in_thread(state.close)


def require_repeatable(environment: Environment, write_tools: Sequence[str], activity: str) -> None:
    """Refuse to run a task more than once if a tool writes to something that is not reset."""
    for tool in map(as_tool, environment.tools):
        if tool.spec.name in write_tools and not tool.uses_state:
            raise InputError(
                f"{activity} runs a task more than once, which would repeat the writes of "
                f"{tool.spec.name}. Have it write to a reactune.State, and set environment.state."
            )


@dataclass(frozen=True)
class _Restoring:
    """Implements `ToolContext` for calls that are made again on a new state."""

    task: Task
    run: Trajectory
    state: State
    settings = _UNCUT
    nested = False
    can_wait = False

    async def run_subtask(self, task: Task, watch: Callable[[Trajectory], None]) -> Trajectory:
        raise StateError("a sub-run cannot be made again")


async def _repeat_calls(environment: Environment, context: _Restoring) -> None:
    """Make each call that used the state and worked. One that failed has changed nothing."""
    calls = [call for call in context.run.calls if call.observation is not None and not call.failed]
    if not calls:
        return
    tools = {tool.spec.name: tool for tool in map(as_tool, environment.tools) if tool.uses_state}
    for call in calls:
        if call.tool not in tools:
            continue
        again = Call(tool=call.tool, arguments=call.arguments)
        await tools[call.tool].run(again, context)
        if not _is_same_result(str(call.observation), str(again.observation)):
            raise StateError(
                f"its state cannot be restored, because {call.tool} now gives another result"
            )


def _is_same_result(stored: str, new: str) -> bool:
    """Compare without spaces, because a log may lay out its JSON in another way."""
    stored, was_cut, _ = stored.partition(CUT_NOTE)
    stored, new = "".join(stored.split()), "".join(new.split())
    if was_cut:
        return new.startswith(stored)
    return new == stored
