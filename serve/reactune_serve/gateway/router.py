"""Holds the active route, and changes it without a restart."""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.gateway.contracts import Host, Student, StudentLoader
from reactune_serve.gateway.settings import Mode, Side
from reactune_serve.gateway.state import Event, Route, State, Trial, write_state

_MAX_EARLIER_ROUTES = 20


@dataclass(frozen=True)
class ActiveRoute:
    """A route with its students opened, and the servers that run them."""

    route: Route
    students: list[Student]
    urls: tuple[str, ...]

    @property
    def divides_conversations(self) -> bool:
        """Whether it matters to which conversation a request belongs."""
        return len(self.urls) > 1 or self.route.compares or self.route.has_shadow

    def side_of(self, run_key: str, mode: Mode) -> Side | None:
        """Return the side that a run belongs to, or None if this mode does not divide runs.

        A hash decides, so a restart moves no run, and a larger share only adds runs.
        """
        share = self.route.student_share(mode)
        if share is None:
            return None
        digest = hashlib.sha256(run_key.encode()).digest()
        return "student" if int.from_bytes(digest[:8]) < share * 2**64 else "teacher"


class Router:
    """Switches between routes, and saves them in `folder` so that they outlive a restart."""

    def __init__(
        self, folder: Path, state: State, load_students: StudentLoader, host: Host
    ) -> None:
        self.folder = folder
        self.state = state
        self._load_students = load_students
        self._host = host
        self._switch_lock = asyncio.Lock()
        self._save_lock = asyncio.Lock()
        self._saved_json = ""
        self._last_save_failed = False
        self.active = ActiveRoute(Route(), [], ())  # `_open` reads the route that it replaces.
        state.routes[-1] = self._pin_models(state.routes[-1])
        self.active = self._open(state.routes[-1])

    async def switch(self, changes: Json, *, auto: bool = False) -> None:
        """Apply `changes` to the active route. Open requests finish on the old route.

        The modes and thresholds of call types were chosen for the old models, so new `models` reset
        them. With `auto`, the gateway goes on from this route by itself.
        """
        if "models" in changes:
            changes = {"call_types": {}, "thresholds": {}} | changes
        if "mode" in changes:
            changes = {"teacher_share": 0} | changes
        async with self._switch_lock:
            before = self.active.route
            route = Route.model_validate(before.model_dump() | changes)
            if auto and route.mode != "shadow":
                raise InputError("An automatic promotion starts in the shadow mode.")
            route = await asyncio.to_thread(self._pin_models, route)
            if route.mode == "teacher" and changes.get("call_types"):
                await asyncio.to_thread(self._check_unused_call_types, route)
            # A folder may have been trained again, so naming it always opens it again.
            names_students = "models" in changes or "replicas" in changes
            if self.active.students and route.mode != "teacher" and not names_students:
                _require_known_call_types(route, self.active.students)
                self.active = replace(self.active, route=route)
            else:
                self.active = await asyncio.to_thread(self._open, route, must_be_up=True)
            if route != self.state.routes[-1]:
                self.state.routes = [*self.state.routes[-_MAX_EARLIER_ROUTES:], route]
            if route != before or auto or (changes and self.state.trial.auto):
                self._begin_trial(before, auto=auto)

    async def advance(self, seen: Trial, changes: Json, event: str) -> bool:
        """Take a step of an automatic promotion. Returns False if `seen` is no longer the trial.

        The route is changed in place, so that one rollback undoes the whole promotion.
        """
        async with self._switch_lock:
            if seen is not self.state.trial:
                return False
            before = self.active.route
            route = Route.model_validate(before.model_dump() | changes)
            if route.mode == "teacher":
                self.active = self._open(route)
            else:
                self.active = replace(self.active, route=route)
            self.state.routes[-1] = route
            now = time.time()
            self.state.trial = Trial(
                started=seen.started,
                compared_since=now if before.mode == "shadow" else seen.compared_since,
                auto=route.mode != "teacher",
                events=[*seen.events, Event(at=now, text=event)],
            )
            return True

    async def roll_back(self) -> None:
        """Return to the route before the last switch. Raises `InputError` if there is none."""
        async with self._switch_lock:
            if len(self.state.routes) < 2:
                raise InputError("There is no earlier route to go back to.")
            self.active = await asyncio.to_thread(self._open, self.state.routes[-2])
            self._begin_trial(self.state.routes.pop(), auto=False)

    async def adopt(self, shared: State) -> None:
        """Take on the routes that another gateway has switched to. It raises as `switch` does."""
        async with self._switch_lock:
            route = await asyncio.to_thread(self._pin_models, shared.routes[-1])
            if route != self.active.route or shared.trial.started != self.state.trial.started:
                self.active = await asyncio.to_thread(self._open, route)
            self.state.routes, self.state.trial = [*shared.routes[:-1], route], shared.trial

    def stand_down(self) -> None:
        """Send every request to the teacher, without changing the stored routes."""
        self.active = ActiveRoute(Route(), [], ())

    async def save(self) -> bool:
        """Write the state if it has changed. Returns False if the disk refused.

        It does not raise then, because that must stop neither a request nor a switch.
        """
        async with self._save_lock:
            state_json = self.state.model_dump_json(indent=2)
            try:
                if state_json != self._saved_json:
                    await asyncio.to_thread(write_state, self.folder, state_json)
            except OSError as error:
                if not self._last_save_failed:
                    note(f"gateway: a restart would forget the route and the spend ({error}).")
                self._last_save_failed = True
                return False
            self._saved_json = state_json
            self._last_save_failed = False
            return True

    def _begin_trial(self, before: Route, *, auto: bool) -> None:
        """Start a new comparison. Shadow traffic still counts if the same students stay on."""
        trial = Trial(auto=auto)
        if before.mode != "teacher" and before.models == self.active.route.models:
            trial.started = self.state.trial.started
        self.state.trial = trial

    def _pin_models(self, route: Route) -> Route:
        """Point a route at copies of its models, so that a rollback gets the same weights."""
        if route.replicas:  # A replica holds its own weights.
            return route
        pinned_models = tuple(self._host.pin(model) for model in route.models)
        return route.model_copy(update={"models": pinned_models})

    def _open(self, route: Route, *, must_be_up: bool = False) -> ActiveRoute:
        """Load a route's students, and start a server for them if it names no replica."""
        if route.mode == "teacher":  # Going back to the teacher must work when no student does.
            return ActiveRoute(route, [], ())
        if not route.models:
            raise InputError(f"The {route.mode} mode needs a student. Give --model MODEL_FOLDER.")
        urls = route.replicas or (self._host.serve(route.models, self.active.urls),)
        students = self._load_students(route.models, urls, must_be_up=must_be_up)
        _require_known_call_types(route, students)
        return ActiveRoute(route, students, urls)

    def _check_unused_call_types(self, route: Route) -> None:
        """Check the names in a `teacher` route, which does not open its students."""
        _require_known_call_types(route, self._load_students(route.models, (), must_be_up=False))


def _require_known_call_types(route: Route, students: Sequence[Student]) -> None:
    known = {name for student in students for name in student.call_types}
    if unknown := sorted({*route.call_types, *route.thresholds} - known):
        names = ", ".join(sorted(known)) or "none"
        raise InputError(f"No student knows the call type {unknown[0]!r}. They know: {names}.")
