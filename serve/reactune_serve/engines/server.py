"""Starts an engine, and waits until it serves the model."""

import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2

from reactune_serve.base.atomic import make_private
from reactune_serve.base.errors import InputError, ReactuneError
from reactune_serve.base.progress import note
from reactune_serve.base.supervise import KILLED_STATUS, supervised
from reactune_serve.base.urls import base_url_of
from reactune_serve.engines import gpu_memory
from reactune_serve.engines.base import Engine
from reactune_serve.engines.choice import choose_engine
from reactune_serve.engines.embedded.engine import Embedded
from reactune_serve.engines.failures import OUT_OF_MEMORY
from reactune_serve.engines.lengths import MIN_LENGTH, choose_length, length_that_fits
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable

_LISTEN_BACKLOG = 2048
_HEALTH_TIMEOUT_S = 5
_POLL_INTERVAL_S = 0.25
_NOTE_INTERVAL_S = 30
_SAFE_SHARE = 0.95
"""The share of an estimated length that is asked for, since free memory varies between starts."""


@dataclass(frozen=True)
class Server:
    """Describes an engine's running process. Clients ask for `model` at `base_url`."""

    base_url: str
    model: str
    log: Path
    process: subprocess.Popen[bytes]
    _engine: Engine

    @property
    def engine(self) -> str:
        """Return the name of the engine that the process runs."""
        return self._engine.name

    def wait(self) -> None:
        """Block for as long as the server runs, then raise an error that says why it stopped."""
        self.process.wait()
        raise self.failure("stopped")

    def failure(self, what: str) -> ReactuneError:
        """Return an error with the likely cause from the log.

        `what` completes the sentence "The server ...", as in "failed to start".
        """
        log_text = self.log.read_text(encoding="utf-8", errors="replace")
        cause = self._engine.explain_failure(log_text)
        if self.process.returncode == KILLED_STATUS:
            cause = (
                "It was killed, which is what Linux does when memory runs out. "
                "Free some memory, or serve a smaller model."
            )
        return ReactuneError(f"The {self.engine} server {what}. {cause}\nIts log is {self.log}.")


@contextmanager
def start_server(model: Servable, settings: ServeSettings, log: Path) -> Iterator[Server]:
    """Serve `model` until the block ends. No process is left behind, however it ends.

    If memory runs out, the server is started again: with all of the GPU that is free, and then with
    a shorter length. What the user has set is never changed.
    """
    engine = choose_engine(settings, model)
    if settings.args and engine.name == Embedded.name:
        note(
            "The embedded engine ignores serve.args. "
            "If they are for llama.cpp, set serve.engine=llamacpp."
        )
    length = choose_length(model, settings.max_model_len)
    was_shortened = False
    with ExitStack() as stack:
        while True:
            try:
                server = stack.enter_context(_run_engine(engine, model, length, settings, log))
                break
            except InputError:
                raise
            except ReactuneError:
                text = log.read_text(encoding="utf-8", errors="replace")
                fits = length_that_fits(text)
                if _needs_more_of_the_gpu(engine, settings, text):
                    note(
                        "The model needs more of the GPU, so the server will take all that is free."
                    )
                    settings = settings.model_copy(update={"gpu_share": gpu_memory.MOST})
                    engine = choose_engine(settings, model)
                elif MIN_LENGTH <= fits < length and not (settings.max_model_len or was_shortened):
                    shorter = max(MIN_LENGTH, int(fits * _SAFE_SHARE))
                    note(f"Memory does not hold {length:,} tokens, so it will take {shorter:,}.")
                    length, was_shortened = shorter, True
                else:
                    raise
        yield server


def _needs_more_of_the_gpu(engine: Engine, settings: ServeSettings, log_text: str) -> bool:
    if settings.gpu_share or not (engine.capabilities.gpu_share and gpu_memory.has_gpu()):
        return False
    return bool(re.search(OUT_OF_MEMORY, log_text, re.IGNORECASE))


@contextmanager
def _run_engine(
    engine: Engine, model: Servable, max_model_len: int, settings: ServeSettings, log: Path
) -> Iterator[Server]:
    port = claim_port(settings.host, settings.port)
    command = engine.command(model, max_model_len)
    command += ["--host", settings.host, "--port", str(port)]
    url = base_url_of(settings.host, port)
    env = engine.environment()
    if settings.threads:
        env["OMP_NUM_THREADS"] = str(settings.threads)
    note(f"Starting the {engine.name} server for {model.name}; its log is {log}.")
    log.parent.mkdir(parents=True, exist_ok=True)
    make_private(log)  # An engine may quote a request.
    with log.open("wb") as log_file, supervised(command, log_file, env) as process:
        server = Server(url, model.name, log, process, engine)
        _wait_until_ready(server, settings.startup_timeout_s)
        yield server


def claim_port(host: str, port: int) -> int:
    """Check that the port is free and return it. Port 0 returns any free port.

    Without the check, the answers of another server on that port could be taken for ours.
    """
    with listen(host, port, "serve") as listener:
        return int(listener.getsockname()[1])


def listen(host: str, port: int, section: str) -> socket.socket:
    """Return a listening socket. An error tells the user to change `section` of the settings."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_LISTEN_BACKLOG)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port} ({error.strerror}). "
            f"Set {section}.port or {section}.host."
        ) from None


def _wait_until_ready(server: Server, timeout_s: float) -> None:
    started_at = time.monotonic()
    last_note_at = started_at
    with httpx2.Client(trust_env=False, timeout=_HEALTH_TIMEOUT_S) as http:
        while server.process.poll() is None:
            if _is_healthy(server, http):
                return
            now = time.monotonic()
            if now - started_at > timeout_s:
                raise server.failure(f"was not ready in {timeout_s:g} s (serve.startup_timeout_s)")
            if now - last_note_at > _NOTE_INTERVAL_S:
                last_note_at = now
                note(f"Still starting, after {now - started_at:.0f} s.")
            time.sleep(_POLL_INTERVAL_S)
    raise server.failure("failed to start")


def _is_healthy(server: Server, http: httpx2.Client) -> bool:
    try:
        return http.get(server.base_url.removesuffix("/v1") + "/health").is_success
    except httpx2.HTTPError:
        return False
