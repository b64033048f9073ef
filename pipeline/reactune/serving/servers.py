"""Starts a model's server when it is first needed, and keeps it for the next use."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from reactune.config.workdir import Workdir
from reactune_serve.engines.server import Server, start_server
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable


@dataclass(frozen=True)
class _StartedServer:
    server: Server
    stack: ExitStack
    """Closing it stops the server."""


class ServerPool:
    """Keeps at most `keep` servers running, each on a free loopback port.

    To make room for another, the server that was used longest ago is stopped.
    """

    log_prefix = ""

    def __init__(self, settings: ServeSettings, work: Workdir, keep: int = 1) -> None:
        self._settings = settings.model_copy(update={"host": "127.0.0.1", "port": 0})
        self._work = work
        self._keep = keep
        self._running: dict[tuple[str, ...], _StartedServer] = {}
        """The servers by the names of their models. The first is the next to be stopped."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def get(self, model: Servable, in_use: Collection[str] = ()) -> Server:
        """Return a server for `model`, and start one if none is running.

        Servers are found by the model's name. A student's name holds the hash of its weights, so
        copies of a model folder share a server. Servers at the URLs `in_use` are stopped last.
        """
        self._move_to_end(in_use)
        names = tuple(servable.name for servable in (model, *model.other_adapters))
        started = self._running.pop(names, None)
        if started and started.server.process.poll() is not None:  # Its process has ended.
            started.stack.close()
            started = None
        if not started:
            self.stop(leaving=self._keep - 1)
            started = self._start(model)
        self._running[names] = started
        return started.server

    def stop(self, leaving: int = 0) -> None:
        """Stop servers until only `leaving` are left, beginning with the one used longest ago."""
        while len(self._running) > leaving:
            oldest = next(iter(self._running))
            self._running.pop(oldest).stack.close()

    def _move_to_end(self, urls: Collection[str]) -> None:
        for names, started in list(self._running.items()):
            if started.server.base_url in urls:
                self._running[names] = self._running.pop(names)

    def _start(self, model: Servable) -> _StartedServer:
        stack = ExitStack()
        log = self._work.log_path(self.log_prefix + model.name)
        server = stack.enter_context(start_server(model, self._settings, log))
        return _StartedServer(server, stack)
