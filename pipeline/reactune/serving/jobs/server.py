"""Runs the job server on a thread of its own, and stops it cleanly."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from reactune.config.agent import JobSettings
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.serving.jobs.api import JobApi
from reactune.serving.jobs.worker import Worker, open_worker
from reactune_serve.base.locks import exclusive
from reactune_serve.base.urls import base_url_of
from reactune_serve.engines.server import listen
from reactune_serve.gateway.access import Access
from reactune_serve.gateway.running import RunningGateway, serve_on_thread

_SHUTDOWN_TIMEOUT_S = 2
_POLL_INTERVAL_S = 0.2


@contextmanager
def run_server(config: Config, workdir: str | Path | None, tuned: bool) -> Iterator[RunningGateway]:
    """Serve jobs while the block runs. Only one server at a time can use a work folder."""
    settings = config.jobs
    work = Workdir(config, workdir)
    # The gateway's rules for access apply, with the job server's own address and keys.
    overrides = {"host": settings.host, "keys_env": settings.keys_env}
    access = Access.from_settings(config.gateway.model_copy(update=overrides))
    with (
        exclusive(work.jobs / "server"),
        listen(settings.host, settings.port, "jobs") as listener,
        open_worker(config, work, tuned) as job_worker,
    ):
        port = listener.getsockname()[1]
        url = base_url_of(settings.host, port).removesuffix("/v1")
        stop_requested = threading.Event()

        def run_event_loop() -> None:
            asyncio.run(_serve(job_worker, settings, access, listener, stop_requested))

        with serve_on_thread("jobs", url, run_event_loop, stop_requested.set) as running:
            yield running


async def _serve(
    job_worker: Worker,
    settings: JobSettings,
    access: Access,
    listener: socket.socket,
    stop_requested: threading.Event,
) -> None:
    async with job_worker.open_policy() as policy:
        api = JobApi(job_worker, policy, settings, access)
        server_config = uvicorn.Config(
            api.create_app(),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
        )
        server = uvicorn.Server(server_config)
        server_task = asyncio.create_task(server.serve([listener]))
        while not server_task.done():
            if await asyncio.to_thread(stop_requested.wait, _POLL_INTERVAL_S):
                server.should_exit = True
                await api.close()
                await server_task
