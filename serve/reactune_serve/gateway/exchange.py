"""One request on its way through the gateway."""

import time
from dataclasses import dataclass, field

from starlette.types import Send

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.recording import body_field

Headers = list[tuple[bytes, bytes]]
SESSION_HEADER = "x-reactune-session"


@dataclass
class Exchange:
    method: str
    path: str
    query: str
    headers: list[tuple[str, str]]
    """Passed on, and never stored."""
    raw: bytes
    body: Json
    session: str | None
    keys: list[str]
    send: Send
    started: float = field(default_factory=time.perf_counter)
    served_by: str = "teacher"
    student: str | None = None
    confidence: float | None = None
    escalation: Json | None = None
    status: int | None = None
    response: bytearray = field(default_factory=bytearray)
    ended: str | None = None
    """complete, error, upstream_broke or client_hung_up; None while it is open."""

    async def start(self, headers: Headers) -> None:
        own = [(b"x-reactune-served-by", self.served_by.encode())]
        if self.escalation:
            own.append((b"x-reactune-escalation", self.escalation["reason"].encode()))
        await self.send(
            {"type": "http.response.start", "status": self.status, "headers": headers + own}
        )

    async def write(self, chunk: bytes, *, last: bool = False) -> None:
        await self.send({"type": "http.response.body", "body": chunk, "more_body": not last})

    async def answer(self, headers: Headers) -> None:
        """Send `response` in one piece."""
        await self.start([*headers, (b"content-length", b"%d" % len(self.response))])
        await self.write(bytes(self.response), last=True)

    def record(self) -> Json:
        known = {
            "path": self.path,
            "status": self.status,
            "ended": self.ended,
            "seconds": round(time.perf_counter() - self.started, 4),
            "session": self.session,
            "served_by": self.served_by,
            "student": self.student,
            "confidence": self.confidence if self.served_by == "student" else None,
            "escalation": self.escalation,
        }
        bodies = body_field("request", self.raw) | body_field("response", bytes(self.response))
        return {key: value for key, value in known.items() if value is not None} | bodies
