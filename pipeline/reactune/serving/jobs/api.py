"""The job server's routes: start a run, follow its steps, answer its question, fetch its result."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from reactune.agent.policies import ModelPolicy
from reactune.config.agent import JobSettings
from reactune.core.json_values import dump
from reactune.serving.jobs.store import Job, UnknownJobError
from reactune.serving.jobs.worker import Worker
from reactune_serve.base.errors import InputError, ReactuneError, first_problem
from reactune_serve.base.json_values import Json
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.engines.event_stream import KeepAlive, stream_events
from reactune_serve.gateway.access import Access
from reactune_serve.gateway.proxy import read_body
from reactune_serve.gateway.refusals import RefusalError

_MAX_BODY_BYTES = 1 << 20
_MAX_EVENT_ID_DIGITS = 9
_KEEP_ALIVE = KeepAlive("still running", interval_s=15)
_HANDLED_ERRORS = (RefusalError, ValidationError, HTTPException, ReactuneError, OSError)


class _StartRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")
    question: str = Field(pattern=r"\S")
    data: Json = {}


class _ReplyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")
    text: str


@dataclass(frozen=True)
class _OpenJob:
    """A job that is running, or waiting for a free slot to run in."""

    job: Job
    task: asyncio.Task[None]


class JobApi:
    """Answers HTTP requests, and runs each job as a task on the current event loop.

    Creating it restarts the jobs that were running when the last server stopped.
    """

    def __init__(
        self, worker: Worker, policy: ModelPolicy, settings: JobSettings, access: Access
    ) -> None:
        self._worker = worker
        self._policy = policy
        self._settings = settings
        self._access = access
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._next_change = asyncio.Event()
        """This is set, and then replaced, when any job has a new event or ends."""
        self._open_jobs: dict[str, _OpenJob] = {}
        self._restart_unfinished_jobs()

    def create_app(self) -> Starlette:
        """Return the web application with all routes."""
        routes = [
            Route("/health", lambda _: JSONResponse({"status": "ok"})),
            Route("/runs", self._start, methods=["POST"]),
            Route("/runs/{id}", self._fetch),
            Route("/runs/{id}/events", self._follow),
            Route("/runs/{id}/reply", self._resume, methods=["POST"]),
            Route("/runs/{id}/resume", self._resume, methods=["POST"]),
        ]
        return Starlette(
            routes=routes, exception_handlers=dict.fromkeys(_HANDLED_ERRORS, _error_response)
        )

    async def close(self) -> None:
        """Stop all open jobs. They are saved already, and continue when a server next starts."""
        tasks = [open_job.task for open_job in self._open_jobs.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _start(self, request: Request) -> Response:
        self._access.admit_operator(request.headers, changes=False)
        body = _StartRequest.model_validate_json(await read_body(request, _MAX_BODY_BYTES))
        if len(self._open_jobs) >= self._settings.max_open:
            raise RefusalError(503, "too_many_runs", "Over jobs.max_open. Try again.")
        job = Job(question=body.question, data=body.data)
        self._worker.jobs.save(job)
        self._schedule(job)
        return JSONResponse(job.summary(), 202)

    async def _fetch(self, request: Request) -> Response:
        job = self._authorize_and_find_job(request)
        return JSONResponse(job.summary() | {"events": job.events})

    async def _resume(self, request: Request) -> Response:
        """Continue a job. On the `/reply` route, the body answers the job's question."""
        self._authorize_and_find_job(request)  # Refuse before the body is read.
        body = await read_body(request, _MAX_BODY_BYTES)
        reply = None
        if request.url.path.endswith("/reply"):
            reply = _ReplyRequest.model_validate_json(body).text
        # Find it again, because another request may have changed it while the body was read.
        job = self._authorize_and_find_job(request)
        if job.id in self._open_jobs:
            raise InputError(f"Run {job.id} is running.")
        self._worker.reopen(job, reply)
        self._schedule(job)
        return JSONResponse(job.summary(), 202)

    async def _follow(self, request: Request) -> Response:
        job = self._authorize_and_find_job(request)
        return stream_events(self._events_after(job, _last_event_id(request)), _KEEP_ALIVE)

    async def _events_after(self, job: Job, event_id: int) -> AsyncIterator[dict[str, str]]:
        """Yield the events after `event_id`, until the run ends or waits. Ids count from 1."""
        while True:
            # Both are read before sending, so that a change in the meantime is not missed.
            next_change = self._next_change
            is_open = job.id in self._open_jobs
            for event in job.events[event_id:]:
                event_id += 1
                yield {"id": str(event_id), "event": event["type"], "data": dump(event)}
            if not is_open:
                return
            await next_change.wait()

    def _authorize_and_find_job(self, request: Request) -> Job:
        self._access.admit_operator(request.headers, changes=False)
        job_id = request.path_params["id"]
        if job_id in self._open_jobs:
            return self._open_jobs[job_id].job
        return self._worker.jobs.load(job_id)

    def _restart_unfinished_jobs(self) -> None:
        for job_id in self._worker.jobs.ids():
            try:
                job = self._worker.jobs.load(job_id)
            except InputError as error:
                note(f"jobs: {error}")
                continue
            if job.status == "running":
                self._schedule(job)

    def _schedule(self, job: Job) -> None:
        self._open_jobs[job.id] = _OpenJob(job, asyncio.create_task(self._run(job)))

    async def _run(self, job: Job) -> None:
        try:
            async with self._slots:
                with exclusive(self._worker.jobs.path(job.id)):
                    await self._worker.run_job(job, self._policy, lambda _: self._wake_streams())
        except Exception as error:
            note(f"jobs: run {job.id} stopped. {error}")
        finally:
            self._open_jobs.pop(job.id, None)
            self._wake_streams()

    def _wake_streams(self) -> None:
        self._next_change.set()
        self._next_change = asyncio.Event()


def _last_event_id(request: Request) -> int:
    """Return the id of the last event that the client has, or 0 if it sent no valid one."""
    header = request.headers.get("last-event-id", "")
    if header.isdecimal() and len(header) <= _MAX_EVENT_ID_DIGITS:
        return int(header)
    return 0


async def _error_response(_: Request, error: Exception) -> Response:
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
