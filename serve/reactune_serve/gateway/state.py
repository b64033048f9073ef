"""What must outlive a restart: who answers, who did before, and the period's spend."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from reactune_serve.base.atomic import write_text
from reactune_serve.base.urls import BaseUrl
from reactune_serve.base.versioned import (
    read_versioned,
)
from reactune_serve.gateway.settings import Mode

FILE = "gateway-state.json"


class Route(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    mode: Mode = "teacher"
    share: float = Field(default=0.1, ge=0, le=1)
    """The student's share of runs in a canary."""
    models: tuple[Path, ...] = ()
    replicas: tuple[BaseUrl, ...] = ()
    """Empty stands for a server that the gateway starts."""


class Spend(BaseModel):
    period: str = ""
    usd: float = 0
    estimated_usd: float = 0
    """The part of `usd` for which the teacher reported no usage."""


class State(BaseModel):
    version: Literal[1] = 1
    configured: Route
    """What the config asked for at the last start."""
    routes: list[Route]
    """Oldest first. The last is in force."""
    spend: Spend = Spend()

    @classmethod
    def load(cls, folder: Path, configured: Route) -> "State":
        """A switch stays in force across restarts, until the configured route itself changes."""
        if not (folder / FILE).exists():
            return cls(configured=configured, routes=[configured])
        fix = "Delete it to start from the configured mode and a spend of zero."
        state = read_versioned(folder / FILE, cls, fix)
        if state.configured != configured or not state.routes:
            state.configured, state.routes = configured, [configured]
        return state


def save(folder: Path, state_json: str) -> None:
    write_text(folder / FILE, state_json + "\n", mode=0o600)
