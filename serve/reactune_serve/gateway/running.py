"""Runs the gateway on a thread of its own, and lets open requests finish when it stops."""

import asyncio
import resource
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import aiohttp
import uvicorn
import uvloop

from reactune_serve.base.errors import ReactuneError
from reactune_serve.base.progress import note
from reactune_serve.base.urls import base_url_of
from reactune_serve.gateway.access import Access
from reactune_serve.gateway.app import create_app
from reactune_serve.gateway.contracts import Cache, Price
from reactune_serve.gateway.core import Gateway
from reactune_serve.gateway.recording import delete_old_days
from reactune_serve.gateway.router import Router
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.teacher import Teacher
from reactune_serve.gateway.watching import Watch, Watcher

_SAVE_EVERY_S = 1
_SHARE_EVERY_S = 0.5
_EXPIRE_EVERY_S = 600
# Longer than a client keeps a connection idle, so that the client is the one to close it.
_KEEP_ALIVE_S = 620
# Shorter than the five seconds that servers usually keep an idle connection, so that we drop it.
_UPSTREAM_KEEP_ALIVE_S = 4
_CONNECT_TIMEOUT_S = 10
_FILES_PER_REQUEST = 2  # The client's socket, and the one to the model.
_SPARE_FILES = 256


@dataclass(frozen=True)
class Setup:
    """Everything that a gateway needs to start."""

    settings: GatewaySettings
    router: Router
    access: Access
    price: Price
    upstream: str
    """The teacher's base URL."""
    upstream_key: str | None
    """The key to send to the teacher. With None, each client's own key is passed on."""
    cache: Cache | None = None
    watcher: Watcher | None = None


@dataclass(frozen=True)
class RunningGateway:
    """A gateway that is serving on `base_url`."""

    base_url: str
    _stopped: threading.Event

    def wait(self) -> None:
        """Block for as long as the gateway runs, and raise `ReactuneError` if it stops."""
        self._stopped.wait()
        raise ReactuneError("The server stopped. The cause is above.")


@contextmanager
def run_gateway(setup: Setup, listener: socket.socket) -> Iterator[RunningGateway]:
    """Serve on `listener` while the block runs. Open requests then get `shutdown_s` to finish."""
    _allow_open_files(_FILES_PER_REQUEST * setup.settings.max_concurrency + _SPARE_FILES)
    base_url = base_url_of(setup.settings.host, listener.getsockname()[1])
    stopping = threading.Event()

    def serve() -> None:
        uvloop.run(_serve(setup, listener, stopping))

    with serve_on_thread("gateway", base_url, serve, stopping.set) as running:
        yield running


@contextmanager
def serve_on_thread(
    name: str, base_url: str, serve: Callable[[], None], stop: Callable[[], None]
) -> Iterator[RunningGateway]:
    """Run `serve` on a thread while the block runs. Then call `stop`, and wait for its end."""
    stopped = threading.Event()

    def run() -> None:
        try:
            serve()
        finally:
            stopped.set()

    threading.Thread(target=run, name=name, daemon=True).start()
    try:
        # The socket is listening already, so an early request only waits.
        yield RunningGateway(base_url, stopped)
    finally:
        stop()
        stopped.wait()


async def _serve(setup: Setup, listener: socket.socket, stopping: threading.Event) -> None:
    """Serve until `stopping` is set, and save the route and the spend meanwhile."""
    settings = setup.settings
    async with _http_session(settings.upstream_timeout_s) as http:
        teacher = Teacher(http, setup.upstream, setup.upstream_key, settings.max_reply_mb)
        gateway = Gateway(settings, setup.router, setup.price, http, teacher, setup.cache)
        watch = Watch(setup.router, gateway.alert)
        if setup.watcher and settings.recording:
            watch.start(setup.watcher, stopping)
        config = uvicorn.Config(
            create_app(gateway, setup.access, watch),
            lifespan="off",
            ws="none",
            access_log=False,
            log_config=None,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=settings.shutdown_s,
        )
        chores = await _start_chores(gateway)
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        while not serving.done():
            server.should_exit = await asyncio.to_thread(stopping.wait, _SAVE_EVERY_S)
            if server.should_exit:
                await asyncio.wait([serving])
                await gateway.finish()
            await setup.router.save()
        for chore in chores:
            chore.cancel()
        if gateway.sharing:
            await gateway.sharing.keep_spend()
            await gateway.sharing.store.close()
        gateway.recorder.close()
        serving.result()


async def _start_chores(gateway: Gateway) -> list[asyncio.Task[None]]:
    """Do each recurring job once, before any request, and return the tasks that repeat them."""
    chores: list[tuple[Callable[[], Awaitable[object]], float]] = []
    if gateway.sharing:
        chores.append((gateway.sharing.routes.try_sync, _SHARE_EVERY_S))
        chores.append((gateway.sharing.keep_spend, _SHARE_EVERY_S))
    if days := gateway.settings.keep_days:
        chores.append((partial(_expire, gateway.router.folder, days), _EXPIRE_EVERY_S))
    for chore, _ in chores:
        await chore()
    return [asyncio.create_task(_repeat(*each)) for each in chores]


async def _repeat(chore: Callable[[], Awaitable[object]], seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        await chore()


async def _expire(folder: Path, keep_days: int) -> None:
    try:
        for path in await asyncio.to_thread(delete_old_days, folder, keep_days):
            note(f"gateway: deleted {path}, which is older than gateway.keep_days.")
    except OSError as error:
        note(f"gateway: an old day of the recording cannot be deleted ({error}).")


def _http_session(read_timeout_s: float) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_UPSTREAM_KEEP_ALIVE_S),
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_S, sock_read=read_timeout_s),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def _allow_open_files(count: int) -> None:
    """Raise this process's limit on open files to `count`, as far as the system allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= count:
        return
    if hard != resource.RLIM_INFINITY:
        count = min(count, hard)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
