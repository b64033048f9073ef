"""Holds the route in force, and changes it without a restart."""

import asyncio
import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.gateway.contracts import Host, Student, StudentLoader
from reactune_serve.gateway.state import Route, State, save

_KEPT_ROUTES = 20


@dataclass(frozen=True)
class ActiveRoute:
    """A route with its students opened, and the servers that run them."""

    route: Route
    students: list[Student]
    urls: tuple[str, ...]

    def in_canary(self, run_key: str) -> bool:
        """By hash, so that a restart changes no run's side and a larger share only adds runs."""
        digest = hashlib.sha256(run_key.encode()).digest()
        return int.from_bytes(digest[:8]) < self.route.share * 2**64


class Router:
    def __init__(
        self, folder: Path, state: State, load_students: StudentLoader, host: Host
    ) -> None:
        self.folder, self.state = folder, state
        self._load_students, self._host = load_students, host
        self._switching, self._saving = asyncio.Lock(), asyncio.Lock()
        self._saved, self._unsaved = "", False
        self.active = ActiveRoute(Route(), [], ())
        state.routes[-1] = self._pinned(state.routes[-1])
        self.active = self._open(state.routes[-1])

    async def switch(self, changes: Json) -> None:
        """Requests in flight end on the route on which they began."""
        async with self._switching:
            route = Route.model_validate(self.active.route.model_dump() | changes)
            route = await asyncio.to_thread(self._pinned, route)
            # A folder may have been trained again, so naming it always opens it again.
            if (
                self.active.students
                and route.mode != "teacher"
                and not changes.keys() & {"models", "replicas"}
            ):
                self.active = replace(self.active, route=route)
            else:
                self.active = await asyncio.to_thread(self._open, route, must_be_up=True)
            if route != self.state.routes[-1]:
                self.state.routes = [*self.state.routes[-_KEPT_ROUTES:], route]

    async def roll_back(self) -> None:
        async with self._switching:
            if len(self.state.routes) < 2:
                raise InputError("There is no earlier route to go back to.")
            self.active = await asyncio.to_thread(self._open, self.state.routes[-2])
            self.state.routes.pop()

    async def save(self) -> bool:
        """False if the disk refused. That must stop neither a request nor a switch."""
        async with self._saving:
            state_json = self.state.model_dump_json(indent=2)
            try:
                if state_json != self._saved:
                    await asyncio.to_thread(save, self.folder, state_json)
            except OSError as error:
                if not self._unsaved:
                    note(f"gateway: a restart would forget the route and the spend ({error}).")
                self._unsaved = True
                return False
            self._saved, self._unsaved = state_json, False
            return True

    def _pinned(self, route: Route) -> Route:
        """So that going back to a route goes back to its weights. A replica holds its own."""
        models = route.models if route.replicas else tuple(map(self._host.pin, route.models))
        return route.model_copy(update={"models": models})

    def _open(self, route: Route, *, must_be_up: bool = False) -> ActiveRoute:
        if route.mode == "teacher":  # The way back must not depend on any student.
            return ActiveRoute(route, [], ())
        if not route.models:
            raise InputError(f"The {route.mode} mode needs a student. Give --model MODEL_FOLDER.")
        urls = route.replicas or (self._host.serve(route.models, self.active.urls),)
        return ActiveRoute(
            route, self._load_students(route.models, urls, must_be_up=must_be_up), urls
        )
