"""Keeps this gateway on the route that any of several gateways was last switched to."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from pydantic import ValidationError

from reactune_serve.base.errors import ReactuneError
from reactune_serve.gateway.router import Router
from reactune_serve.gateway.shared_store import SharedStore, StoreDownError
from reactune_serve.gateway.state import State

_RETRY_S = 30


class SharedRoutes:
    """Publishes this gateway's switches, and follows the others'. The last switch wins."""

    def __init__(self, router: Router, store: SharedStore, alert: Callable[[str], None]) -> None:
        self._router = router
        self._store = store
        self._alert = alert
        self._lock = asyncio.Lock()
        self._known: str | None = None
        """The text in the store that this gateway has followed or written."""
        self._must_publish = False
        self._retry_at: float | None = None

    async def change(self, change: Callable[[], Awaitable[None]]) -> bool:
        """Change the latest route, and return whether the other gateways were told.

        Going back to the teacher must work while the store is down. They are then told later.
        """
        await self.try_sync()
        async with self._lock:
            await change()
            self._must_publish, self._retry_at = True, None
        return await self.try_sync()

    async def try_sync(self) -> bool:
        """Do what `sync` does, and return whether the store answered."""
        try:
            await self.sync()
        except StoreDownError:
            return False
        return True

    async def sync(self) -> None:
        """Follow the store's route, or write ours. It raises `StoreDownError`."""
        async with self._lock:
            text = None if self._must_publish else await self._store.read_routes()
            is_due = self._retry_at is not None and time.monotonic() >= self._retry_at
            if text is not None and (text != self._known or is_due):
                text = await self._follow(text)
            if text is None and self._retry_at is None:
                self._must_publish = False
                text = self._router.state.model_dump_json(exclude={"spend"})
                try:
                    await self._store.write_routes(text)
                except StoreDownError:
                    self._must_publish = True
                    raise
            self._known = text

    async def _follow(self, text: str) -> str | None:
        """Open the store's route. Return None if ours replaces it, since the config has changed."""
        try:
            shared = State.model_validate_json(text)
            if self._known is None and shared.configured != self._router.state.configured:
                return None
            await self._router.adopt(shared)
        except (ReactuneError, ValidationError, OSError) as error:
            if self._retry_at is None:
                self._alert(f"The shared route cannot be used, so the teacher answers. {error}")
            self._router.stand_down()
            self._retry_at = time.monotonic() + _RETRY_S
        else:
            self._retry_at = None
        return text
