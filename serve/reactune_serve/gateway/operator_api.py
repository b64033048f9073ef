"""Serves the gateway's own routes: feedback, figures, and switching who answers."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, StrictBool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.access import Access, secret_keys
from reactune_serve.gateway.core import Gateway
from reactune_serve.gateway.proxy import parse_json_object, read_body, session_of
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.watching import Watch

_MAX_BODY_BYTES = 64 * 1024


class _Feedback(BaseModel):
    model_config = ConfigDict(extra="forbid")

    response_id: str | None = None
    session: str | None = None
    success: StrictBool | None = None
    outcome: Literal["success", "failure"] | None = None
    comment: str | None = None


class _AutoFlag(BaseModel):
    auto: StrictBool


class OperatorApi:
    """The handlers of the routes that are not passed on to a model."""

    def __init__(self, gateway: Gateway, access: Access, watch: Watch) -> None:
        self._watch = watch
        self._gateway = gateway
        self._access = access
        self._router = gateway.router

    async def feedback(self, request: Request) -> Response:
        """Record that a run succeeded or failed. Any client may do this."""
        self._access.admit(request.headers)
        feedback = _Feedback.model_validate(await _read_json(request))
        label = _label_of(feedback, session_of(request.headers))
        recorder = self._gateway.recorder
        if not recorder.write("feedback", label, secret_keys(request.headers)):
            reason = recorder.fault or "recording is off"
            raise RefusalError(507, "not_recorded", f"The label was not stored: {reason}.")
        field = "response_id" if "response_id" in label else "session"
        if await self._gateway.known_ids.knows(field, label[field]):
            return JSONResponse({"recorded": True})
        # The label is kept, because another gateway may have served the run.
        warning = f"This {field} is unknown here. The label counts only if a recording holds it."
        return JSONResponse({"recorded": True, "known": False, "warning": warning})

    async def stats(self, request: Request) -> Response:
        """Report the counters, the route, the spend and the state of the recording, as JSON."""
        self._access.admit_operator(request.headers, changes=False)
        gateway, settings = self._gateway, self._gateway.settings
        state = {
            "route": self._describe_route(),
            "spend": gateway.ledger.spend.model_dump() | {"cap_usd": settings.cap_usd},
            "evidence": self._watch.evidence,
            "events": [event.model_dump() for event in self._router.state.trial.events],
            "last_alert": gateway.last_alert,
            "recording": {
                "on": settings.recording,
                "records": gateway.recorder.records_written,
                "fault": gateway.recorder.fault,
            },
        }
        return JSONResponse(gateway.metrics.snapshot() | state)

    async def metrics(self, request: Request) -> Response:
        """Report the counters in the format that Prometheus reads."""
        self._access.admit_operator(request.headers, changes=False)
        text = generate_latest(self._gateway.metrics.registry)
        return Response(text, headers={"content-type": CONTENT_TYPE_LATEST})

    async def route(self, request: Request) -> Response:
        """Report the active route. A POST first applies the changes in its body."""
        self._access.admit_operator(request.headers, changes=request.method == "POST")
        if request.method != "POST":
            return JSONResponse(self._describe_route())
        changes = await _read_json(request)
        auto = _AutoFlag.model_validate({"auto": changes.pop("auto", False)}).auto
        if auto and not self._gateway.settings.recording:
            raise InputError("Its evidence is in the recording. Set gateway.recording=true.")
        if auto and self._gateway.sharing:
            raise InputError(
                "An automatic promotion needs all the traffic in one recording, so it cannot run "
                "with gateway.store. Switch by hand."
            )
        return await self._change(partial(self._router.switch, changes, auto=auto))

    async def roll_back(self, request: Request) -> Response:
        """Undo the last switch, and report the route that is then active."""
        self._access.admit_operator(request.headers, changes=True)
        return await self._change(self._router.roll_back)

    async def _change(self, change: Callable[[], Awaitable[None]]) -> Response:
        """Change the route, for all gateways if they share it, and report the new one."""
        sharing = self._gateway.sharing
        reply: Json = {}
        if sharing:
            reply["shared"] = await sharing.routes.change(change)
        else:
            await change()
        return JSONResponse(self._describe_route() | reply | {"saved": await self._router.save()})

    def _describe_route(self) -> Json:
        active = self._router.active
        names = [student.name for student in active.students]
        auto = self._router.state.trial.auto
        return active.route.model_dump(mode="json") | {"students": names, "auto": auto}


async def _read_json(request: Request) -> Json:
    return parse_json_object(await read_body(request, _MAX_BODY_BYTES))


def _label_of(feedback: _Feedback, header_session: str | None) -> Json:
    """Return the fields to record. A response id is used in preference to a session."""
    session = feedback.session or header_session
    has_one_outcome = (feedback.success is None) != (feedback.outcome is None)
    if not (feedback.response_id or session) or not has_one_outcome:
        raise RefusalError(
            400,
            "invalid_request",
            'Send "success": true or false, with "response_id" or "session".',
        )
    label: Json = {}
    if feedback.response_id:
        label["response_id"] = feedback.response_id
    else:
        label["session"] = session
    succeeded = feedback.success or feedback.outcome == "success"
    label["outcome"] = "success" if succeeded else "failure"
    if feedback.comment:
        label["comment"] = feedback.comment
    return label
