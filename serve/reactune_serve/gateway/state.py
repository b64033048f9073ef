"""Stores what must outlive a restart: the routes, the student's trial and the period's spend."""

import time
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from reactune_serve.base.atomic import PRIVATE, write_text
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
    thresholds: dict[str, Annotated[float, Field(le=0, allow_inf_nan=False)] | None] = {}
    """The values that replace `gateway.min_logprob` for some call types, by name."""
    teacher_share: float = Field(default=0, ge=0, le=1)
    """The share of runs that stay with the teacher in `cascade` mode, for comparison."""

    @property
    def compares(self) -> bool:
        """Whether chance decides, for some call type, which side serves a conversation."""
        modes = map(self.mode_for, [None, *self.call_types])
        return any(self.student_share(mode) is not None for mode in modes)

    @property
    def has_shadow(self) -> bool:
        """Whether some call type is in the shadow mode."""
        return "shadow" in map(self.mode_for, [None, *self.call_types])

    def student_share(self, mode: Mode) -> float | None:
        """Return the student's share of the runs in a mode, or None if the mode divides none."""
        if mode == "canary":
            return self.share
        if mode == "cascade" and self.teacher_share:
            return 1 - self.teacher_share
        return None

    def mode_for(self, call_type: str | None) -> Mode:
        """Return the mode of a call type. The route's own `teacher` mode applies to every type."""
        if self.mode == "teacher" or call_type is None:
            return self.mode
        return self.call_types.get(call_type, self.mode)


class Event(BaseModel):
    """Something that an automatic promotion did."""

    at: float
    """When it happened, in Unix time."""
    text: str
    """What was done, and why."""


class Trial(BaseModel):
    """Says which part of the recording is evidence on the students that are served now."""

    started: float = Field(default_factory=time.time)
    """When these students got their first request, in Unix time."""
    compared_since: float = Field(default_factory=time.time)
    """When the comparison of the two sides began. Every switch by hand begins a new one."""
    auto: bool = False
    """Whether the gateway changes the route by itself, as the evidence allows."""
    events: list[Event] = []
    """What it has done so far."""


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
    trial: Trial = Field(default_factory=Trial)
    """The trial of the active route's students."""

    @classmethod
    def load(cls, folder: Path, configured: Route) -> "State":
        """Read the state in `folder`, or make a new one that starts on the `configured` route.

        A switch stays active across restarts, until the configured route itself changes.
        """
        if not (folder / FILE).exists():
            return cls(configured=configured, routes=[configured])
        state = read_state(folder)
        if state.configured != configured or not state.routes:
            state.configured, state.routes, state.trial = configured, [configured], Trial()
        return state


def read_state(folder: Path) -> State:
    """Read the state file in `folder`, which must exist."""
    fix = "Delete it to start from the configured mode and a spend of zero."
    return read_versioned(folder / FILE, State, fix)


def write_state(folder: Path, state_json: str) -> None:
    """Replace the state file in `folder`. Only its owner can read it."""
    write_text(folder / FILE, state_json + "\n", mode=PRIVATE)
