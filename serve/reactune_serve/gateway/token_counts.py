"""Answers Anthropic's `count_tokens`. It is no model call, so it is not recorded or charged."""

from starlette.responses import JSONResponse, Response

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.exchange import Exchange
from reactune_serve.gateway.teacher import Teacher
from reactune_serve.protocols.tokens import estimate_tokens

_PROMPT_FIELDS = ("system", "tools", "messages")
_NO_SUCH_ROUTE = (404, 405, 501)
_UNREACHABLE = (502, 504)


async def count_tokens(teacher: Teacher, exchange: Exchange, body: Json) -> Response:
    """Return the teacher's count, or an estimate if the teacher lacks the route or is down."""
    reply = await teacher.fetch(exchange)
    if reply.status_code not in (*_NO_SUCH_ROUTE, *_UNREACHABLE):
        return reply
    estimate = estimate_tokens([body[name] for name in _PROMPT_FIELDS if name in body])
    return JSONResponse({"input_tokens": estimate}, headers={"x-reactune-estimated": "true"})
