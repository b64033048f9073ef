"""Runs over HTTP: start one, follow its steps, answer its question, fetch its result."""

import asyncio
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from reactune.agent.policies import ModelPolicy
from reactune.config.agent import JobSettings
from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.core.json_values import dump
from reactune.serving.jobs.store import Job, UnknownJobError
from reactune.serving.jobs.worker import Worker, worker
from reactune_serve.base.errors import InputError, ReactuneError, first_problem
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.base.urls import base_url_of
from reactune_serve.engines.event_stream import KeepAlive, stream_events
from reactune_serve.engines.server import listen
from reactune_serve.gateway.access import Access
from reactune_serve.gateway.proxy import read_body
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.running import RunningGateway

_MAX_BODY = 1 << 20
_KEEP_ALIVE = KeepAlive("still running", interval_s=15)


class _Start(BaseModel):
    model_config = ConfigDict(extra="forbid")
    question: str = Field(pattern=r"\S")
    data: Json = {}


class _Reply(BaseModel):
    model_config = ConfigDict(extra="forbid")
    text: str


@contextmanager
def run_server(config: Config, workdir: str | Path | None, tuned: bool) -> Iterator[RunningGateway]:
    settings, work = config.jobs, Workdir(config, workdir)
    guard = {"host": settings.host, "keys_env": settings.keys_env}
    access = Access.of(config.gateway.model_copy(update=guard))
    with (
        exclusive(work.jobs / "server"),
        listen(settings.host, settings.port, "jobs") as listener,
        worker(config, work, tuned) as agent,
    ):
        url = base_url_of(settings.host, listener.getsockname()[1]).removesuffix("/v1")
        stopping, stopped = threading.Event(), threading.Event()

        def serve() -> None:
            try:
                asyncio.run(_serve(agent, settings, access, listener, stopping))
            finally:
                stopped.set()

        threading.Thread(target=serve, name="jobs", daemon=True).start()
        try:
            yield RunningGateway(url, stopped)
        finally:
            stopping.set()
            stopped.wait()


async def _serve(
    agent: Worker,
    settings: JobSettings,
    access: Access,
    listener: socket.socket,
    stopping: threading.Event,
) -> None:
    async with agent.open_policy() as policy:
        desk = JobApi(agent, policy, settings, access)
        quiet: Json = {"lifespan": "off", "ws": "none", "log_config": None, "access_log": False}
        server = uvicorn.Server(uvicorn.Config(desk.app(), timeout_graceful_shutdown=2, **quiet))
        serving = asyncio.create_task(server.serve([listener]))
        while not serving.done():
            if await asyncio.to_thread(stopping.wait, 0.2):
                server.should_exit = True
                await desk.close()  # Each job is saved, and goes on at the next start.
                await serving


class JobApi:
    def __init__(self, agent: Worker, policy: ModelPolicy, settings: JobSettings, access: Access):
        self._agent, self._speaker, self._settings, self._access = agent, policy, settings, access
        self._room, self._news = asyncio.Semaphore(settings.concurrency), asyncio.Event()
        self._open: dict[str, tuple[Job, asyncio.Task[None]]] = {}
        for job_id in agent.jobs.ids():
            try:
                if (job := agent.jobs.load(job_id)).status == "running":
                    self._begin(job)
            except InputError as error:
                note(f"jobs: {error}")

    def app(self) -> Starlette:
        routes = [
            Route("/health", lambda _: JSONResponse({"status": "ok"})),
            Route("/runs", self._start, methods=["POST"]),
            Route("/runs/{id}", self._fetch),
            Route("/runs/{id}/events", self._events),
            Route("/runs/{id}/reply", self._go_on, methods=["POST"]),
            Route("/runs/{id}/resume", self._go_on, methods=["POST"]),
        ]
        handled = (RefusalError, ValidationError, HTTPException, ReactuneError, OSError)
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(handled, _refuse))

    async def close(self) -> None:
        tasks = [task for _, task in self._open.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _start(self, request: Request) -> Response:
        self._access.admit_operator(request.headers, changes=False)
        given = _Start.model_validate_json(await read_body(request, _MAX_BODY))
        if len(self._open) >= self._settings.max_open:
            raise RefusalError(503, "too_many_runs", "Over jobs.max_open. Try again.")
        job = Job(question=given.question, data=given.data)
        self._agent.jobs.save(job)
        self._begin(job)
        return JSONResponse(job.summary(), 202)

    async def _fetch(self, request: Request) -> Response:
        job = self._job(request)
        return JSONResponse(job.summary() | {"events": job.events})

    async def _go_on(self, request: Request) -> Response:
        self._job(request)
        body, replies = await read_body(request, _MAX_BODY), request.url.path.endswith("/reply")
        reply, job = _Reply.model_validate_json(body).text if replies else None, self._job(request)
        if job.id in self._open:
            raise InputError(f"Run {job.id} is running.")
        self._agent.reopen(job, reply)
        self._begin(job)
        return JSONResponse(job.summary(), 202)

    async def _events(self, request: Request) -> Response:
        """From the start, or after `Last-Event-ID`, until the run ends or waits."""
        job, last = self._job(request), request.headers.get("last-event-id", "")

        async def stream() -> AsyncIterator[dict[str, str]]:
            sent = int(last) if last.isdecimal() and len(last) < 10 else 0
            while True:
                news, is_open = self._news, job.id in self._open
                for event in job.events[sent:]:
                    sent += 1
                    yield {"id": str(sent), "event": event["type"], "data": dump(event)}
                if not is_open:
                    return
                await news.wait()

        return stream_events(stream(), _KEEP_ALIVE)

    def _job(self, request: Request) -> Job:
        self._access.admit_operator(request.headers, changes=False)
        job_id = request.path_params["id"]
        return self._open[job_id][0] if job_id in self._open else self._agent.jobs.load(job_id)

    def _begin(self, job: Job) -> None:
        async def work() -> None:
            try:
                async with self._room:
                    with exclusive(self._agent.jobs.path(job.id)):
                        await self._agent.work(job, self._speaker, self._tell)
            except Exception as error:
                note(f"jobs: run {job.id} stopped. {error}")
            finally:
                with suppress(KeyError):
                    del self._open[job.id]
                self._tell({})

        self._open[job.id] = job, asyncio.create_task(work())

    def _tell(self, _: Json) -> None:
        self._news.set()
        self._news = asyncio.Event()


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        error = RefusalError(400, "invalid_request", f"{first_problem(error)}.")
    elif isinstance(error, HTTPException):
        error = RefusalError(error.status_code, "unknown_route", f"{error.detail}.")
    elif isinstance(error, UnknownJobError):
        error = RefusalError(404, "unknown_run", "There is no run with this id.")
    elif isinstance(error, OSError):
        error = RefusalError(507, "not_saved", f"The run could not be saved: {error.strerror}.")
    elif not isinstance(error, RefusalError):
        error = RefusalError(409, "refused", str(error))
    return error.response()
