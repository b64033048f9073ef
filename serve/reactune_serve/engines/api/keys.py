"""Demands a key of every client, as vLLM does."""

from hmac import compare_digest
from http import HTTPStatus

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from reactune_serve.base.secrets import STUDENT_KEY_ENV
from reactune_serve.engines.api.errors import ApiError


class RequireKey:
    """Refuses each request without `key`, but for `/health`. With no key, it refuses nothing."""

    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self._app = app
        self._key = key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if self._key and scope["type"] == "http" and scope["path"] != "/health":
            sent = dict(scope["headers"]).get(b"authorization", b"")
            if not compare_digest(sent, f"Bearer {self._key}".encode()):
                message = f"Send the value of ${STUDENT_KEY_ENV} as the API key."
                error = ApiError(message, status=HTTPStatus.UNAUTHORIZED)
                app = JSONResponse(error.body, error.status)
        await app(scope, receive, send)
