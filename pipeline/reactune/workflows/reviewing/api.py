"""The review page's routes. They are for that page alone, and may change in any release."""

import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from reactune.core.trajectory import Record
from reactune.reporting.review import ASSETS, read_asset
from reactune.workflows.reviewing.session import LabelRequest, ReviewSession, Search, Show
from reactune_serve.base.errors import ReactuneError, first_problem
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.access import Access
from reactune_serve.gateway.proxy import read_body
from reactune_serve.gateway.refusals import RefusalError

Body = TypeVar("Body", bound=BaseModel)
_Handler = Callable[[Request], Awaitable[Response]]

PAGE_HEADER = "x-reactune-review"
"""A browser lets no other site send this header, since no reply here allows it."""
_MAX_BODY_BYTES = 2**20
_HEADERS = {
    "content-security-policy": "default-src 'none'; connect-src 'self'; script-src 'self'; "
    "style-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def create_app(session: ReviewSession, access: Access) -> Starlette:
    """Build the application that serves `session` to the callers that `access` admits."""
    one_at_a_time = threading.Lock()

    def action(kind: type[Body], act: Callable[[Body], Json]) -> _Handler:
        def act_alone(body: Body) -> Json:
            with one_at_a_time:
                return act(body)

        async def handle(request: Request) -> Response:
            if PAGE_HEADER not in request.headers:
                raise RefusalError(403, "foreign_origin", "Only the review page may call this.")
            access.admit_operator(request.headers, changes=False)
            body = kind.model_validate_json(await read_body(request, _MAX_BODY_BYTES))
            return JSONResponse(await run_in_threadpool(act_alone, body), headers=_HEADERS)

        return handle

    routes = [Route(path, _asset(path)) for path in ASSETS]
    routes += [
        Route("/api/show", action(Show, session.show), methods=["POST"]),
        Route("/api/label", action(LabelRequest, session.label), methods=["POST"]),
        Route("/api/undo", action(Record, session.undo), methods=["POST"]),
        Route("/api/search", action(Search, session.search), methods=["POST"]),
    ]
    errors = (RefusalError, ValidationError, ReactuneError, OSError)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _refuse))


def _asset(path: str) -> _Handler:
    """Serve a file of the page. It needs no key, because it holds no data."""
    text, media_type = read_asset(path)

    async def handle(_: Request) -> Response:
        return Response(text, media_type=media_type, headers=_HEADERS)

    return handle


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RefusalError):
        return Response(error.body, error.status, _HEADERS, "application/json")
    status, message = 400, str(error)
    if isinstance(error, ValidationError):
        message = f"{first_problem(error)}."
    elif isinstance(error, OSError):
        status = 507
    return JSONResponse({"error": {"message": message}}, status, _HEADERS)
