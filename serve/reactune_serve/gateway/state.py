"""Stores what must outlive a restart: the current and earlier routes, and the period's spend."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from reactune_serve.base.atomic import write_text
from reactune_serve.base.urls import BaseUrl
from reactune_serve.base.versioned import read_versioned
from reactune_serve.gateway.settings import Mode

FILE = "gateway-state.json"


class Route(BaseModel):
    """Who answers the gateway's requests."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    mode: Mode = "teacher"
    """How requests are divided between the teacher and the students."""
    share: float = Field(default=0.1, ge=0, le=1)
    """The share of runs that go to the student in `canary` mode."""
    models: tuple[Path, ...] = ()
    """The students' model folders."""
    replicas: tuple[BaseUrl, ...] = ()
    """The servers that run the students. If there are none, the gateway starts one."""
    call_types: dict[str, Mode] = {}
    """The modes that replace `mode` for some call types, by name."""

    def mode_for(self, call_type: str | None) -> Mode:
        """Return the mode of a call type. The route's own `teacher` mode applies to every type."""
        if self.mode == "teacher" or call_type is None:
            return self.mode
        return self.call_types.get(call_type, self.mode)


class Spend(BaseModel):
    """What the teacher has cost in one period."""

    period: str = ""
    """The day or the month in UTC, or `total`."""
    usd: float = 0
    """The spend in US dollars."""
    estimated_usd: float = 0
    """The part of `usd` for which the teacher reported no usage."""


class State(BaseModel):
    """What the gateway remembers across a restart."""

    version: Literal[1] = 1
    configured: Route
    """The route that the config asked for at the last start."""
    routes: list[Route]
    """The routes that were used, with the oldest first. The last one is active."""
    spend: Spend = Spend()
    """The spend of the latest period."""

    @classmethod
    def load(cls, folder: Path, configured: Route) -> "State":
        """Read the state in `folder`, or make a new one that starts on the `configured` route.

        A switch stays active across restarts, until the configured route itself changes.
        """
        if not (folder / FILE).exists():
            return cls(configured=configured, routes=[configured])
        fix = "Delete it to start from the configured mode and a spend of zero."
        state = read_versioned(folder / FILE, cls, fix)
        if state.configured != configured or not state.routes:
            state.configured, state.routes = configured, [configured]
        return state


def write_state(folder: Path, state_json: str) -> None:
    """Replace the state file in `folder`. Only its owner can read it."""
    write_text(folder / FILE, state_json + "\n", mode=0o600)
