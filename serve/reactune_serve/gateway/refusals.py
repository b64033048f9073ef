"""Defines the errors that the gateway answers itself, in the shape of the client's protocol."""

import orjson
from starlette.responses import Response

from reactune_serve.gateway.paths import Target
from reactune_serve.protocols.anthropic import MESSAGES
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.table import PROTOCOLS

# The official clients read these. A 503 passes soon, but a 429 is the spend cap, which does not.
_RETRY_HEADERS = {503: {"retry-after": "1"}, 429: {"x-should-retry": "false"}}


class RefusalError(Exception):
    """The gateway does not serve this request. `body` is the error in OpenAI's shape."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        self.body = self.body_for(None)

    def body_for(self, target: Target | None) -> bytes:
        """Return the JSON that a client of `target` gets."""
        protocol = PROTOCOLS[MESSAGES if target and target.is_anthropic else CHAT]
        return orjson.dumps(protocol.write_error(self.status, self.code, str(self)))

    def response(self, target: Target | None = None) -> Response:
        """Build the HTTP response, with a header that says whether to retry where that helps."""
        headers = _RETRY_HEADERS.get(self.status)
        return Response(self.body_for(target), self.status, headers, "application/json")
