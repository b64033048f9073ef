"""The base class of all tools. It gives each a schema, a timeout and a cap on its output."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from reactune.config.agent import AgentSettings
from reactune.core.trajectory import Call, ToolSpec, Trajectory
from reactune.store.tasks import Task
from reactune.tools.state import State
from reactune_serve.base.errors import ReactuneError
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import scrub
from reactune_serve.model.control_tokens import unescape

CUT_NOTE = "\n[cut at "
"""This starts the note at the end of a result that was too long."""
_TIMED_OUT = "gave no result within"
_MAX_KEY_CHARS = 1024


class WaitingError(Exception):
    """The call has no result yet: a person must answer, or the run must be resumed."""


class ToolContext(Protocol):
    """Gives a tool access to the run in progress. The agent loop provides it."""

    @property
    def task(self) -> Task:
        """Return the task that the run is working on."""

    @property
    def run(self) -> Trajectory:
        """Return the run so far."""

    @property
    def state(self) -> State | None:
        """Return the run's own state, if the environment has one."""

    @property
    def settings(self) -> AgentSettings:
        """Return the agent's limits, such as how long a result may be."""

    @property
    def nested(self) -> bool:
        """Return whether another run's tool started this run."""

    @property
    def can_wait(self) -> bool:
        """Return whether the run can pause until a person answers."""

    async def run_subtask(self, task: Task, watch: Callable[[Trajectory], None]) -> Trajectory:
        """Run `task` with the same agent, model and budget. `watch` sees it after each step."""


class Tool(ABC):
    """Something that an agent can call. A subclass sets `spec` and implements `invoke`."""

    spec: ToolSpec
    timed = True
    """False if `agent.tool_timeout_s` does not apply, and only the run's own time limit does."""
    uses_state = False
    """True if it reads or writes the run's `State`."""

    @abstractmethod
    async def invoke(self, arguments: Json, call: Call, context: ToolContext) -> str:
        """Do the work and return the result. The dialect has checked `arguments` against `spec`."""

    async def run(self, call: Call, context: ToolContext) -> None:
        """Invoke the tool, and store its result or its error as the call's observation.

        If the tool raises `WaitingError`, the call is left without an observation.
        """
        settings = context.settings
        timeout = asyncio.timeout(settings.tool_timeout_s if self.timed else None)
        try:
            async with timeout:
                text = await self.invoke(unescape(call.arguments), call, context)
        except WaitingError:
            return
        except Exception as error:
            if isinstance(error, ReactuneError) and not self.timed:
                raise  # A sub-run uses the run's own endpoint, so the run cannot go on either.
            if timeout.expired():
                mark_timed_out(call, settings.tool_timeout_s)
                return
            text = f"Error: {str(error) or type(error).__name__}"
            call.failed = True
        call.observation = _to_observation(text, settings.max_tool_chars)


def mark_timed_out(call: Call, seconds: float) -> None:
    """Give a call the error that says that it ran out of time."""
    call.observation = f"Error: {call.tool} {_TIMED_OUT} {seconds:g} seconds"
    call.failed = True


def has_timed_out(call: Call) -> bool:
    """Return whether a call ran out of time. Its tool may still have done the work."""
    return call.failed and str(call.observation).startswith(f"Error: {call.tool} {_TIMED_OUT}")


def _to_observation(text: str, max_chars: int) -> str:
    """Return `text` as valid Unicode, without API keys, and cut to `max_chars`."""
    # Scrub beyond the cut, so that a key which lies across it is still recognised.
    start = text[: max_chars + _MAX_KEY_CHARS].encode(errors="replace").decode()
    observation = scrub(start)[:max_chars]
    if len(text) > max_chars:
        observation += f"{CUT_NOTE}{max_chars:,} characters]"
    return observation
