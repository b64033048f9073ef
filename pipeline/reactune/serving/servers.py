"""Starts a model's server when it is first needed, and keeps it for the next use."""

from collections.abc import Collection
from contextlib import ExitStack
from typing import Self

from reactune.config.workdir import Workdir
from reactune_serve.engines.server import Server, start_server
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable


class Servers:
    """At most `keep` run at once, on loopback. The one used longest ago makes room."""

    log_prefix = ""

    def __init__(self, settings: ServeSettings, work: Workdir, keep: int = 1) -> None:
        self._settings = settings.model_copy(update={"host": "127.0.0.1", "port": 0})
        self._work, self._keep = work, keep
        self._running: dict[tuple[str, ...], tuple[Server, ExitStack]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def get(self, model: Servable, in_use: Collection[str] = ()) -> Server:
        """A tuned model's name stands for its weights, wherever a copy of them lies.

        The servers at the URLs `in_use` are the last to make room.
        """
        ordered = sorted(self._running.items(), key=lambda item: item[1][0].base_url in in_use)
        self._running = dict(ordered)
        key = tuple(each.name for each in (model, *model.other_adapters))
        server, stack = self._running.pop(key, (None, ExitStack()))
        if server is None or server.process.poll() is not None:
            stack.close()
            self.stop(leaving=self._keep - 1)
            log = self._work.log(self.log_prefix + model.name)
            server = stack.enter_context(start_server(model, self._settings, log))
        self._running[key] = server, stack
        return server

    def stop(self, leaving: int = 0) -> None:
        while len(self._running) > leaving:
            self._running.pop(next(iter(self._running)))[1].close()
