"""Builds the gateway's web application: its routes and its error replies."""

from importlib.resources import files

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from reactune_serve.base.errors import ReactuneError
from reactune_serve.gateway.access import Access
from reactune_serve.gateway.core import Gateway
from reactune_serve.gateway.operator_api import OperatorApi
from reactune_serve.gateway.paths import read_target
from reactune_serve.gateway.proxy import Proxy
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.watching import Watch

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; connect-src 'self'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; frame-ancestors 'none'"
)
_HANDLED_ERRORS = (RefusalError, ValidationError, HTTPException, ReactuneError, ClientDisconnect)


def create_app(gateway: Gateway, access: Access, watch: Watch) -> Starlette:
    """Build the application that serves `gateway` to the callers that `access` admits."""
    operator, proxy = OperatorApi(gateway, access, watch), Proxy(gateway, access)

    async def refuse(request: Request, error: Exception) -> Response:
        refusal = _as_refusal(error)
        gateway.metrics.refusals.labels(refusal.code).inc()
        return refusal.response(read_target(request.scope["path"], request.headers))

    routes = [
        Route("/v1/feedback", operator.feedback, methods=["POST"]),
        Route("/v1/{path:path}", proxy),
        Route("/sessions/{session}/{path:path}", proxy),
        Route("/feedback", operator.feedback, methods=["POST"]),
        Route("/health", _health),
        Route("/", _page),
        Route("/stats", operator.stats),
        Route("/metrics", operator.metrics),
        Route("/admin/route", operator.route, methods=["GET", "POST"]),
        Route("/admin/rollback", operator.roll_back, methods=["POST"]),
    ]
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(_HANDLED_ERRORS, refuse))
    app.router.default = proxy  # It finds the paths of other providers, and refuses the rest.
    return app


async def _health(_: Request) -> Response:
    return JSONResponse({"status": "ok"})


async def _page(_: Request) -> Response:
    """Serve the live page. It needs no key, because it gets its data from /stats, which does."""
    html = (files(__package__) / "page.html").read_text(encoding="utf-8")
    return HTMLResponse(html, headers={"content-security-policy": _CONTENT_SECURITY_POLICY})


def _as_refusal(error: Exception) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        return RefusalError(400, "invalid_request", f"{field}: {problem['msg']}.")
    if isinstance(error, HTTPException):
        return RefusalError(error.status_code, "unknown_route", f"{error.detail}.")
    return RefusalError(409, "refused", str(error))
