"""What every tool has: a schema, a timeout and a cap on its output."""

import asyncio
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from reactune.trajectory import Call, Json, ToolSpec
from reactune_serve.base.errors import ReactuneError
from reactune_serve.base.secrets import scrub
from reactune_serve.model.control_tokens import unescape

if TYPE_CHECKING:
    from reactune.agent.loop import Errand

_LONGEST_KEY = 1024


class WaitingError(Exception):
    """The call has no result yet: a person must answer, or the run be resumed."""


class Tool(ABC):
    """A call's arguments fit `spec` by the time that it arrives: the dialect has checked them."""

    spec: ToolSpec
    timed = True
    """False if only the run's own time limit applies."""

    @abstractmethod
    async def invoke(self, arguments: Json, call: Call, errand: "Errand") -> str: ...

    async def run(self, call: Call, errand: "Errand") -> None:
        """Fill in the call's observation. A failure is an observation too."""
        settings = errand.agent.settings
        limit = asyncio.timeout(settings.tool_timeout_s if self.timed else None)
        try:
            async with limit:
                text = await self.invoke(unescape(call.arguments), call, errand)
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
