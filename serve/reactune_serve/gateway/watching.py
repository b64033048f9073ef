"""Lets a watcher look at the evidence on the active route, and does what it decides."""

import asyncio
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from reactune_serve.base.errors import ReactuneError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import scrub
from reactune_serve.gateway.router import ActiveRoute, Router
from reactune_serve.gateway.state import Trial

_PAUSE_PER_CPU_SECOND = 10
"""The watcher shares the interpreter with the requests, so it takes about a tenth of its time."""
_MAX_PAUSE_S = 60


@dataclass(frozen=True)
class Finding:
    """What one look has found."""

    evidence: Json | None
    """The figures for the live page."""
    changes: Json | None = None
    """The fields of the route to change."""
    message: str | None = None
    """What the change does and why, or else a warning. The gateway raises it as an alert."""


class Watcher(Protocol):
    """Reads the recording, and says what it shows about the students."""

    look_s: float
    """The seconds between two looks."""

    def look(self, active: ActiveRoute, trial: Trial) -> Finding:
        """Return the present finding. It may block."""

    def gather(self, active: ActiveRoute, trial: Trial) -> None:
        """Do slow work that gives the next look more evidence. It may block."""


class Watch:
    """Runs a watcher on a thread of its own, so that neither a request nor a stop waits for it."""

    def __init__(self, router: Router, alert: Callable[[str], None]) -> None:
        self.evidence: Json | None = None
        self._router = router
        self._alert = alert
        self._last_failure: str | None = None

    def start(self, watcher: Watcher, stopping: threading.Event) -> None:
        """Keep looking until `stopping` is set. Call it on the gateway's event loop."""
        arguments = (watcher, stopping, asyncio.get_running_loop())
        threading.Thread(target=self._run, args=arguments, name="watcher", daemon=True).start()

    def _run(
        self, watcher: Watcher, stopping: threading.Event, loop: asyncio.AbstractEventLoop
    ) -> None:
        pause_s = watcher.look_s
        while not stopping.wait(pause_s):
            started = time.thread_time()
            # The trial is read first. If a switch comes in between, its finding is not applied.
            trial, active = self._router.state.trial, self._router.active
            try:
                finding = watcher.look(active, trial)
                if stopping.is_set():
                    return
                asyncio.run_coroutine_threadsafe(self._apply(finding, trial), loop).result()
                watcher.gather(active, trial)
                self._last_failure = None
            except Exception as error:  # One bad look must not end the watch over a student.
                if not stopping.is_set():
                    loop.call_soon_threadsafe(self._report_failure, error)
            rest_s = min(_PAUSE_PER_CPU_SECOND * (time.thread_time() - started), _MAX_PAUSE_S)
            pause_s = max(watcher.look_s, rest_s)

    async def _apply(self, finding: Finding, trial: Trial) -> None:
        self.evidence = finding.evidence
        if not finding.message:
            return
        if finding.changes:
            if not await self._router.advance(trial, finding.changes, finding.message):
                return
            await self._router.save()
        self._alert(finding.message)

    def _report_failure(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, ReactuneError) else repr(error)
        text = scrub(f"The live gate met an error, and keeps trying. {cause}")
        if text == self._last_failure:
            return
        self._last_failure = text
        if self._router.state.trial.auto:
            self._alert(text)
        else:
            note(f"gateway: {text}")
