"""Runs the gateway on a thread of its own, and lets open requests finish when it stops."""

import asyncio
import resource
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import aiohttp
import uvicorn
import uvloop

from reactune_serve.base.errors import ReactuneError
from reactune_serve.base.urls import base_url_of
from reactune_serve.gateway.access import Access
from reactune_serve.gateway.app import create_app
from reactune_serve.gateway.contracts import Cache, Price
from reactune_serve.gateway.core import Gateway
from reactune_serve.gateway.router import Router
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.teacher import Teacher

_SAVE_EVERY_S = 1
# Longer than a client keeps a connection idle, so that the client is the one to close it.
_KEEP_ALIVE_S = 620


@dataclass(frozen=True)
class Setup:
    settings: GatewaySettings
    router: Router
    access: Access
    price: Price
    upstream: str
    upstream_key: str | None
    cache: Cache | None = None


@dataclass(frozen=True)
class RunningGateway:
    base_url: str
    _stopped: threading.Event

    def wait(self) -> None:
        """Block for as long as the gateway runs."""
        self._stopped.wait()
        raise ReactuneError("The server stopped. The cause is above.")


@contextmanager
def run_gateway(setup: Setup, listener: socket.socket) -> Iterator[RunningGateway]:
    _allow_open_files(2 * setup.settings.max_concurrency + 256)
    running = RunningGateway(
        base_url_of(setup.settings.host, listener.getsockname()[1]), threading.Event()
    )
    stopping = threading.Event()

    def serve() -> None:
        try:
            uvloop.run(_serve(setup, listener, stopping))
        finally:
            running._stopped.set()

    threading.Thread(target=serve, name="gateway", daemon=True).start()
    try:
        yield running  # The socket is listening already, so an early request only waits.
    finally:
        stopping.set()
        running._stopped.wait()


async def _serve(setup: Setup, listener: socket.socket, stopping: threading.Event) -> None:
    settings = setup.settings
    async with aiohttp.ClientSession(
        # Idle connections are dropped before a server with the usual five seconds drops them.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=settings.upstream_timeout_s),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as http:
        teacher = Teacher(http, setup.upstream, setup.upstream_key)
        gateway = Gateway(settings, setup.router, setup.price, http, teacher, setup.cache)
        config = uvicorn.Config(
            create_app(gateway, setup.access),
            lifespan="off",
            ws="none",
            access_log=False,
            log_config=None,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=settings.shutdown_s,
        )
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        while not serving.done():
            server.should_exit = await asyncio.to_thread(stopping.wait, _SAVE_EVERY_S)
            if server.should_exit:
                await asyncio.wait([serving])
                await gateway.background.finish(settings.shutdown_s)
            await setup.router.save()
        gateway.recorder.close()
        serving.result()


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        with suppress(ValueError, OSError):
            wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
