"""What every tool has: a schema, a timeout and a cap on its output."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from reactune.config.agent import AgentSettings
from reactune.core.trajectory import Call, ToolSpec, Trajectory
from reactune.store.tasks import Task
from reactune_serve.base.errors import ReactuneError
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import scrub
from reactune_serve.model.control_tokens import unescape

_LONGEST_KEY = 1024


class WaitingError(Exception):
    """The call has no result yet: a person must answer, or the run be resumed."""


class ToolContext(Protocol):
    """The run in progress, as a tool sees it. The agent loop provides this."""

    @property
    def task(self) -> Task:
        """The task that the run is working on."""

    @property
    def run(self) -> Trajectory:
        """The run so far."""

    @property
    def settings(self) -> AgentSettings:
        """The agent's limits, such as how long a result may be."""

    @property
    def nested(self) -> bool:
        """Whether another run's tool started this run."""

    @property
    def can_wait(self) -> bool:
        """Whether the run can pause until a person answers."""

    async def run_subtask(self, task: Task, watch: Callable[[Trajectory], None]) -> Trajectory:
        """Run `task` with the same agent, model and budget. `watch` sees it after each step."""


class Tool(ABC):
    """A call's arguments fit `spec` by the time that it arrives: the dialect has checked them."""

    spec: ToolSpec
    timed = True
    """False if only the run's own time limit applies."""

    @abstractmethod
    async def invoke(self, arguments: Json, call: Call, context: ToolContext) -> str: ...

    async def run(self, call: Call, context: ToolContext) -> None:
        """Fill in the call's observation. A failure is an observation too."""
        settings = context.settings
        limit = asyncio.timeout(settings.tool_timeout_s if self.timed else None)
        try:
            async with limit:
                text = await self.invoke(unescape(call.arguments), call, context)
        except WaitingError:
            return
        except Exception as error:
            if isinstance(error, ReactuneError) and not self.timed:
                raise  # A sub-run's endpoint is the run's own.
            late = f"{call.tool} gave no result within {settings.tool_timeout_s:g} seconds"
            text = f"Error: {late if limit.expired() else str(error) or type(error).__name__}"
            call.failed = True
        cap = settings.max_tool_chars
        kept = scrub(text[: cap + _LONGEST_KEY].encode(errors="replace").decode())
        cut = f"\n[cut at {cap:,} characters]" if len(text) > cap else ""
        call.observation = kept[:cap] + cut
