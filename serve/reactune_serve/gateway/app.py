"""The gateway's routes."""

from importlib.resources import files
from typing import Literal

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, StrictBool, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from reactune_serve.base.errors import ReactuneError
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.access import Access, secret_keys
from reactune_serve.gateway.core import Gateway
from reactune_serve.gateway.proxy import Proxy, json_object, read_body, session_of
from reactune_serve.gateway.refusals import RefusalError

_SMALL_BODY = 1 << 16
_PAGE_POLICY = "default-src 'none'; connect-src 'self'; script-src 'unsafe-inline'; "
_PAGE_POLICY += "style-src 'unsafe-inline'; frame-ancestors 'none'"


class _Feedback(BaseModel):
    model_config = ConfigDict(extra="forbid")

    response_id: str | None = None
    session: str | None = None
    success: StrictBool | None = None
    outcome: Literal["success", "failure"] | None = None
    comment: str | None = None


def create_app(gateway: Gateway, access: Access) -> Starlette:
    operator, proxy = _Operator(gateway, access), Proxy(gateway, access)

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def page(_: Request) -> Response:
        """It holds no data: that comes from /stats, which asks for the key."""
        html = (files(__package__) / "page.html").read_text(encoding="utf-8")
        return HTMLResponse(html, headers={"content-security-policy": _PAGE_POLICY})

    async def refuse(_: Request, error: Exception) -> Response:
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            error = RefusalError(400, "invalid_request", f"{where}: {first['msg']}.")
        elif isinstance(error, HTTPException):
            error = RefusalError(error.status_code, "unknown_route", f"{error.detail}.")
        elif not isinstance(error, RefusalError):
            error = RefusalError(409, "refused", str(error))
        gateway.metrics.refusals.labels(error.code).inc()
        return error.response()

    routes = [
        Route("/v1/feedback", operator.feedback, methods=["POST"]),
        Route("/v1/{path:path}", proxy),
        Route("/sessions/{session}/v1/{path:path}", proxy),
        *(
            Route(f"/{p}", proxy)
            for p in ("chat/completions", "completions", "responses", "models")
        ),
        Route("/feedback", operator.feedback, methods=["POST"]),
        Route("/health", health),
        Route("/", page),
        Route("/stats", operator.stats),
        Route("/metrics", operator.metrics),
        Route("/admin/route", operator.route, methods=["GET", "POST"]),
        Route("/admin/rollback", operator.roll_back, methods=["POST"]),
    ]
    handled = (RefusalError, ValidationError, HTTPException, ReactuneError, ClientDisconnect)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(handled, refuse))


class _Operator:
    def __init__(self, gateway: Gateway, access: Access) -> None:
        self._gateway, self._access, self._router = gateway, access, gateway.router

    async def feedback(self, request: Request) -> Response:
        self._access.admit(request.headers)
        given = _Feedback.model_validate(json_object(await read_body(request, _SMALL_BODY)))
        session = None if given.response_id else given.session or session_of(request.headers)
        if not (given.response_id or session) or (given.success is None) == (given.outcome is None):
            raise RefusalError(
                400,
                "invalid_request",
                'Send "success": true or false, with "response_id" or "session".',
            )
        outcome = given.outcome or ("success" if given.success else "failure")
        label = {"response_id": given.response_id, "session": session, "outcome": outcome}
        label = {key: value for key, value in (label | {"comment": given.comment}).items() if value}
        if not self._gateway.recorder.write("feedback", label, secret_keys(request.headers)):
            why = self._gateway.recorder.fault or "recording is off"
            raise RefusalError(507, "not_recorded", f"The label was not stored: {why}.")
        return JSONResponse({"recorded": True})

    async def stats(self, request: Request) -> Response:
        self._access.admit_operator(request.headers, changes=False)
        gateway, settings = self._gateway, self._gateway.settings
        recorder = gateway.recorder
        state = {
            "route": self._route(),
            "spend": gateway.ledger.spend.model_dump() | {"cap_usd": settings.cap_usd},
            "last_alert": gateway.last_alert,
            "recording": {
                "on": settings.recording,
                "records": recorder.written,
                "fault": recorder.fault,
            },
        }
        return JSONResponse(gateway.metrics.snapshot() | state)

    async def metrics(self, request: Request) -> Response:
        self._access.admit_operator(request.headers, changes=False)
        text = generate_latest(self._gateway.metrics.registry)
        return Response(text, headers={"content-type": CONTENT_TYPE_LATEST})

    async def route(self, request: Request) -> Response:
        self._access.admit_operator(request.headers, changes=request.method == "POST")
        if request.method != "POST":
            return JSONResponse(self._route())
        await self._router.switch(json_object(await read_body(request, _SMALL_BODY)))
        return JSONResponse(self._route() | {"saved": await self._router.save()})

    async def roll_back(self, request: Request) -> Response:
        self._access.admit_operator(request.headers, changes=True)
        await self._router.roll_back()
        return JSONResponse(self._route() | {"saved": await self._router.save()})

    def _route(self) -> Json:
        active = self._router.active
        names = [student.name for student in active.students]
        return active.route.model_dump(mode="json") | {"students": names}
