"""Holds one request and its reply on their way through the gateway."""

import time
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote

from starlette.types import Send

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.credentials import hide_in_error, private_values, request_fields
from reactune_serve.gateway.paths import Target
from reactune_serve.gateway.recording import body_field
from reactune_serve.gateway.settings import Side
from reactune_serve.protocols.table import PROTOCOLS

RawHeaders = list[tuple[bytes, bytes]]
Ending = Literal["complete", "error", "upstream_broke", "client_hung_up"]

SESSION_HEADER = "x-reactune-session"


@dataclass
class Exchange:
    """A client's request, what has happened to it so far, and the means to reply."""

    method: str
    target: Target
    query: str
    headers: list[tuple[str, str]]
    """The request's headers. They are passed on, and never stored."""
    raw_body: bytes
    body: Json
    """The parsed body. It is empty unless this is a model call."""
    session: str | None
    secret_keys: list[str]
    """The API keys that must not appear in anything that is stored."""
    send: Send
    started: float = field(default_factory=time.perf_counter)
    served_by: Literal["teacher", "student", "cache"] = "teacher"
    student: str | None = None
    """The name of the student that was tried, even if the teacher then answered."""
    call_type: str | None = None
    """The name of the request's call type, if a student knows it."""
    conversation: str | None = None
    """The key of the request's conversation, if the exchange is evidence on a student."""
    opens: bool = False
    """Whether it begins a new conversation, even if an earlier one had the same key."""
    side: Side | None = None
    confidence: float | None = None
    escalation: Json | None = None
    status: int | None = None
    response: bytearray = field(default_factory=bytearray)
    ended: Ending | None = None
    """How the exchange ended. It is None while the exchange is open."""

    @property
    def path(self) -> str:
        """The route. For a known protocol it is the key in `PROTOCOLS`, however it was spelt."""
        return self.target.path

    @property
    def is_model_call(self) -> bool:
        """Whether the request asks a model for a reply, in one of the known protocols."""
        return self.method == "POST" and self.path in PROTOCOLS

    async def send_headers(self, headers: RawHeaders) -> None:
        """Start the reply with `headers`, and with ours that say who answered and why."""
        headers = [*headers, (b"x-reactune-served-by", self.served_by.encode())]
        if self.escalation:
            headers.append((b"x-reactune-escalation", self.escalation["reason"].encode()))
        if self.call_type:
            headers.append((b"x-reactune-call-type", quote(self.call_type).encode()))
        await self.send({"type": "http.response.start", "status": self.status, "headers": headers})

    async def send_chunk(self, chunk: bytes, *, last: bool = False) -> None:
        """Send part of the reply's body. The `last` part ends the reply."""
        await self.send({"type": "http.response.body", "body": chunk, "more_body": not last})

    async def send_whole(self, headers: RawHeaders) -> None:
        """Send the headers and all of `response` at once."""
        await self.send_headers([*headers, (b"content-length", b"%d" % len(self.response))])
        await self.send_chunk(bytes(self.response), last=True)

    def to_record(self) -> Json:
        """Return the fields that the recording keeps. Those without a value are left out."""
        fields = {
            "path": self.path,
            "deployment": self.target.deployment,
            "status": self.status,
            "ended": self.ended,
            "seconds": round(time.perf_counter() - self.started, 4),
            "session": self.session,
            "served_by": self.served_by,
            "student": self.student,
            "call_type": self.call_type,
            "conversation": self.conversation,
            "opens": self.opens or None,
            "side": self.side,
            "confidence": self.confidence if self.served_by == "student" else None,
            "escalation": self.escalation,
        }
        bodies = body_field("request", self.raw_body) | body_field("response", self._to_store())
        return {key: value for key, value in fields.items() if value is not None} | bodies

    def _to_store(self) -> bytes:
        """Return the response without the credentials that an error in it quotes."""
        secrets = [*self.secret_keys, *private_values(request_fields(self.headers, self.query))]
        return hide_in_error(bytes(self.response), secrets, failed=self.ended == "error")
