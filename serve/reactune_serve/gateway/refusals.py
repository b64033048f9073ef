"""Defines the errors that the gateway answers itself, in the shape of OpenAI's errors."""

import orjson
from starlette.responses import Response

# OpenAI's clients read these. A 503 passes soon, but a 429 is the spend cap, which does not.
_RETRY_HEADERS = {503: {"retry-after": "1"}, 429: {"x-should-retry": "false"}}


class RefusalError(Exception):
    """The gateway does not serve this request. `body` is the JSON that the client gets."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        error_type = "server_error" if status >= 500 else "invalid_request_error"
        error = {"message": message, "type": error_type, "param": None, "code": code}
        self.body = orjson.dumps({"error": error})

    def response(self) -> Response:
        """Build the HTTP response, with a header that says whether to retry where that helps."""
        return Response(self.body, self.status, _RETRY_HEADERS.get(self.status), "application/json")
