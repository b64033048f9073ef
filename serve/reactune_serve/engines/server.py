"""Starts vLLM, or the embedded engine, and waits until it serves the model."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2

from reactune_serve.base.errors import InputError, ReactuneError
from reactune_serve.base.progress import note
from reactune_serve.base.supervise import supervised
from reactune_serve.base.urls import base_url_of
from reactune_serve.engines.base import Engine
from reactune_serve.engines.choice import choose_engine
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable


@dataclass(frozen=True)
class Server:
    base_url: str
    model: str
    log: Path
    process: subprocess.Popen[bytes]
    _engine: Engine

    @property
    def engine(self) -> str:
        """The name of the engine that runs it."""
        return self._engine.name

    def wait(self) -> None:
        """Block for as long as the server runs."""
        self.process.wait()
        raise self.failure("stopped")

    def failure(self, what: str) -> ReactuneError:
        cause = self._engine.explain_failure(self.log.read_text(encoding="utf-8", errors="replace"))
        return ReactuneError(f"The {self.engine} server {what}. {cause}\nIts log is {self.log}.")


@contextmanager
def start_server(model: Servable, settings: ServeSettings, log: Path) -> Iterator[Server]:
    """Serve `model` until the block ends. No process is left behind, however it ends."""
    engine = choose_engine(settings)
    port = claim_port(settings.host, settings.port)
    length = min(settings.max_model_len, model.context_length or settings.max_model_len)
    if model.other_adapters and not engine.capabilities.several_adapters:
        raise InputError("Only vLLM serves several adapters at once. Set serve.command.")
    command = engine.command(model, length)
    command += ["--host", settings.host, "--port", str(port)]
    url = base_url_of(settings.host, port)
    env = engine.environment()
    if settings.threads:
        env["OMP_NUM_THREADS"] = str(settings.threads)
    note(f"Starting the {engine.name} server for {model.name}; its log is {log}.")
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as file, supervised(command, file, env) as process:
        server = Server(url, model.name, log, process, engine)
        _wait_until_ready(server, settings.startup_timeout_s)
        yield server


def claim_port(host: str, port: int) -> int:
    """Check that the port is free, so that another server's answers cannot pass for ours."""
    with listen(host, port, "serve") as probe:
        return int(probe.getsockname()[1])


def listen(host: str, port: int, section: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port} ({error.strerror}). "
            f"Set {section}.port or {section}.host."
        ) from None


def _wait_until_ready(server: Server, timeout_s: float) -> None:
    started = noted = time.monotonic()
    with httpx2.Client(trust_env=False, timeout=5) as http:
        while server.process.poll() is None:
            try:
                if http.get(server.base_url.removesuffix("/v1") + "/health").is_success:
                    return
            except httpx2.HTTPError:
                pass
            now = time.monotonic()
            if now - started > timeout_s:
                raise server.failure(f"was not ready in {timeout_s:g} s (serve.startup_timeout_s)")
            if now - noted > 30:
                noted = now
                note(f"Still starting, after {now - started:.0f} s.")
            time.sleep(0.25)
    raise server.failure("failed to start")
