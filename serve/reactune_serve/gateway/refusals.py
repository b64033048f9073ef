"""Errors that the gateway answers itself, in OpenAI's shape."""

import orjson
from starlette.responses import Response


class RefusalError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        kind = "server_error" if status >= 500 else "invalid_request_error"
        error = {"message": message, "type": kind, "param": None, "code": code}
        self.body = orjson.dumps({"error": error})

    def response(self) -> Response:
        headers = {503: {"retry-after": "1"}, 429: {"x-should-retry": "false"}}.get(self.status)
        return Response(self.body, self.status, headers, "application/json")
