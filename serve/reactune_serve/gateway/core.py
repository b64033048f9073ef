"""Decides who answers a request, and records and counts the exchange."""

import asyncio
import json
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import aiohttp
import orjson

from reactune_serve.base.ids import new_id
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import STUDENT_KEY_ENV, read_key
from reactune_serve.gateway.background import BackgroundTasks
from reactune_serve.gateway.caching import CacheLookup
from reactune_serve.gateway.cascade import (
    STUDENT_DOWN,
    STUDENT_SLOW,
    Attempt,
    EscalationError,
)
from reactune_serve.gateway.contracts import Cache, Price
from reactune_serve.gateway.conversations import Conversations
from reactune_serve.gateway.events import EVENT_STREAM, encode_events
from reactune_serve.gateway.exchange import Ending, Exchange
from reactune_serve.gateway.handover import Handover
from reactune_serve.gateway.history import ResponseHistory
from reactune_serve.gateway.known_ids import KnownIds
from reactune_serve.gateway.metrics import Metrics
from reactune_serve.gateway.plan import Plan, make_plan
from reactune_serve.gateway.recording import Recorder
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.replicas import Replicas
from reactune_serve.gateway.router import Router
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.shadows import Shadows
from reactune_serve.gateway.spending import Ledger, RequestedModel
from reactune_serve.gateway.teacher import Teacher
from reactune_serve.gateway.unrecorded import UnrecordedTraffic
from reactune_serve.protocols.interface import OutgoingReply
from reactune_serve.protocols.plain_chat import UNREADABLE_REQUEST
from reactune_serve.protocols.replies import Reply, read_reply
from reactune_serve.protocols.responses import RESPONSES
from reactune_serve.protocols.table import PROTOCOLS
from reactune_serve.protocols.tokens import estimate_tokens
from reactune_serve.protocols.usage import Usage

if TYPE_CHECKING:
    from reactune_serve.gateway.sharing import Sharing

_ALERT_TIMEOUT_S = 10
_CALL_ID_DIGITS = 24
_OUTPUT_FIELDS = ("content", "tool_calls", "reasoning_content", "reasoning")


class _ClientRequest(NamedTuple):
    """A request as the client sent it."""

    body: Json
    raw_body: bytes

    def encode(self, body: Json) -> bytes:
        """Return the bytes of a version of the request. An unchanged one keeps the client's."""
        if body == self.body:
            return self.raw_body
        return json.dumps(body).encode()


class Gateway:
    """Answers each request from the cache, a student or the teacher, as the active route says."""

    def __init__(
        self,
        settings: GatewaySettings,
        router: Router,
        price: Price,
        http: aiohttp.ClientSession,
        teacher: Teacher,
        cache: Cache | None,
    ) -> None:
        self.settings = settings
        self.router = router
        self.teacher = teacher
        self.metrics = Metrics()
        self._background = BackgroundTasks()
        recording_folder = router.folder if settings.recording else None
        self.recorder = Recorder(
            recording_folder, self.metrics.recording_faults.inc, settings.compact
        )
        self.ledger = Ledger(settings, router.state.spend, price, self.alert)
        self.sharing: Sharing | None = None
        if settings.store:
            from reactune_serve.gateway import sharing  # It needs the redis package.

            self.sharing = sharing.Sharing(settings, router, price, self.alert)
            self.ledger = self.sharing.ledger
        self.metrics.spend.set_function(lambda: self.ledger.spend.usd)
        self.last_alert: str | None = None
        self.known_ids = KnownIds(router.folder)
        self._http = http
        self._cache = CacheLookup(cache, teacher.base_url) if cache else None
        self._replicas = Replicas(http, read_key(STUDENT_KEY_ENV), settings.student_timeout_s)
        self._shadows = Shadows(
            self._replicas, self.metrics, self.recorder, settings.student_timeout_s
        )
        self._history = ResponseHistory()
        self._handover = Handover()
        self._conversations = Conversations()
        self._unrecorded = UnrecordedTraffic(self.metrics)

    async def handle(self, exchange: Exchange) -> None:
        """Answer the client, or raise `RefusalError` before anything is sent."""
        if not exchange.is_model_call:
            await self._pass_on(exchange)
            return
        as_sent = _ClientRequest(exchange.body, exchange.raw_body)
        if exchange.path == RESPONSES:
            # The student and the recording both need the items that a request refers to.
            exchange.body = self._history.with_items(as_sent.body)
            exchange.raw_body = as_sent.encode(exchange.body)
        plan = make_plan(exchange, self.router.active, self.settings, self._conversations)
        exchange.call_type, exchange.side = plan.call_type, plan.side
        if plan.is_evidence:
            exchange.conversation = plan.conversation.key or new_id("", _CALL_ID_DIGITS)
            if plan.prepared and not exchange.session:
                exchange.opens = plan.prepared.is_first_step
        try:
            reply = await self._from_cache(exchange) or await self._from_student(exchange, plan)
            if reply:
                await self._send(exchange, reply)
            else:
                await self._relay(exchange, plan, as_sent)
        except asyncio.CancelledError:
            if not exchange.ended:
                self._close(exchange, "client_hung_up")
            raise
        finally:
            self._follow_up(exchange, plan)

    async def finish(self) -> None:
        """Give the work that no client waits for `shutdown_s` seconds to end."""
        timeout_s = self.settings.shutdown_s
        await asyncio.gather(
            self._background.finish(timeout_s), self._shadows.tasks.finish(timeout_s)
        )

    async def _from_cache(self, exchange: Exchange) -> OutgoingReply | None:
        if self._cache is None:
            return None
        message = await self._cache.get(exchange)
        if not message:
            return None
        exchange.served_by = "cache"
        return OutgoingReply(message, Usage(prompt_tokens=0, completion_tokens=0))

    async def _from_student(self, exchange: Exchange, plan: Plan) -> OutgoingReply | None:
        """Return the student's reply, or None if the teacher is to answer."""
        if not plan.offers_to_student:
            return None
        attempt = await self._run_cascade(exchange, plan)
        if attempt is None:
            return None
        usage = attempt.reply.usage or _estimate_usage(exchange.body, attempt.reply)
        return OutgoingReply(attempt.message, usage, attempt.reply.cut_off)

    async def _run_cascade(self, exchange: Exchange, plan: Plan) -> Attempt | None:
        try:
            prepared = plan.student_request()
            exchange.student, exchange.served_by = prepared.model, "student"
            attempt = await plan.cascade.answer(prepared, exchange.body, plan.ask(self._replicas))
        except EscalationError as escalation:
            if plan.mode == "student" and escalation.reason in (STUDENT_DOWN, STUDENT_SLOW):
                raise RefusalError(503, escalation.reason, escalation.record["detail"]) from None
            exchange.escalation = escalation.record
        except Exception as error:  # Using a student must not make any request fail, however odd.
            exchange.escalation = {"reason": UNREADABLE_REQUEST, "detail": type(error).__name__}
        else:
            exchange.confidence = attempt.confidence
            return attempt
        exchange.served_by = "teacher"
        self.metrics.escalations.labels(exchange.escalation["reason"]).inc()
        return None

    async def _send(self, exchange: Exchange, reply: OutgoingReply) -> None:
        """Write a reply in the client's protocol, record it, and then send it."""
        protocol, body = PROTOCOLS[exchange.path], exchange.body
        for call in reply.message.get("tool_calls") or ():
            call["id"] = new_id("call_", _CALL_ID_DIGITS)  # It shows that the teacher did not call.
        payload = protocol.write_reply(body, reply)
        exchange.status = 200
        if body.get("stream"):
            content_type = EVENT_STREAM
            exchange.response += encode_events(protocol.split_into_events(body, payload))
        else:
            content_type = "application/json"
            exchange.response += orjson.dumps(payload)
        self._close(exchange, "complete")
        await exchange.send_whole([(b"content-type", content_type.encode())])

    async def _pass_on(self, exchange: Exchange) -> None:
        """Relay a request that is no model call. The spend cap also stops a POST of this kind."""
        if exchange.method != "POST":
            await self.teacher.relay(exchange, exchange.raw_body, self._close)
            return
        async with self.ledger.reserve({}, None):
            self._unrecorded.count(exchange.path, exchange.secret_keys)
            await self.teacher.relay(exchange, exchange.raw_body, self._close)

    async def _relay(self, exchange: Exchange, plan: Plan, as_sent: _ClientRequest) -> None:
        """Pass a model call to the teacher, if the spend cap allows it."""
        try:
            raw_body = as_sent.raw_body
            if exchange.path == RESPONSES:
                raw_body = as_sent.encode(self._history.for_teacher(as_sent.body))
            async with self.ledger.reserve(exchange.body, _requested_model(exchange)):
                plan.reached_teacher = True
                await self._hand_over(exchange, raw_body)
        except RefusalError as refusal:
            if exchange.escalation:  # The escalation is recorded, although nobody answered it.
                exchange.status, exchange.response = refusal.status, bytearray(refusal.body)
                self._close(exchange, "error")
            raise

    async def _hand_over(self, exchange: Exchange, raw_body: bytes) -> None:
        """Send a request. If the teacher refuses a student's step in it, repair and retry."""
        model = str(exchange.body.get("model"))
        sent = self._handover.repaired(model, raw_body)
        learn = partial(self._handover.learn, model, sent)
        await self.teacher.relay(exchange, sent, self._close, learn)
        if not exchange.ended:
            repaired = self._handover.repaired(model, raw_body)
            await self.teacher.relay(exchange, repaired, self._close)

    def _close(self, exchange: Exchange, ending: Ending) -> None:
        """Mark the exchange as ended, and record it if it is a model call."""
        exchange.ended = ending
        if exchange.is_model_call:
            self.recorder.write("exchange", exchange.to_record(), exchange.secret_keys)

    def _follow_up(self, exchange: Exchange, plan: Plan) -> None:
        """Count, cache and shadow an exchange. The client has its reply, so it does not wait."""
        if not exchange.ended:
            return
        seconds = time.perf_counter() - exchange.started
        self.metrics.count_exchange(exchange.served_by, exchange.ended, seconds)
        self.metrics.call_types.labels(plan.call_type or "unknown", exchange.served_by).inc()
        self.known_ids.add("session", exchange.session)
        never_sent = exchange.served_by == "teacher" and not plan.reached_teacher
        if exchange.ended == "error" or never_sent:
            return
        reply = read_reply(exchange.response.decode(errors="replace"))
        self._count_usage(exchange, reply)
        if reply is None:
            return
        self._remember(exchange, plan, reply)
        if exchange.ended != "complete":
            return
        if self._cache and exchange.served_by == "teacher":
            self._background.start(self._cache.put(exchange, reply))
        if plan.mode == "shadow":
            self._shadows.start(exchange, plan, reply)

    def _remember(self, exchange: Exchange, plan: Plan, reply: Reply) -> None:
        """Keep what a later request or label may refer to."""
        self.known_ids.add("response_id", reply.id)
        self._conversations.remember(plan.conversation, reply.message)
        if exchange.path == RESPONSES:
            self._history.remember(exchange.body, reply.id, reply.output)

    def _count_usage(self, exchange: Exchange, reply: Reply | None) -> None:
        """Count the tokens of an exchange, and charge for them if the teacher answered."""
        if exchange.served_by == "cache":
            return
        if reply and reply.usage:
            usage, estimated = reply.usage, False
        else:
            usage, estimated = _estimate_usage(exchange.body, reply), True
        self.metrics.count_usage(exchange.served_by, usage, estimated=estimated)
        if exchange.served_by == "teacher":
            reply_model = reply.model if reply else None
            model = _requested_model(exchange)
            cost = self.ledger.charge(model, reply_model, usage, estimated=estimated)
            self.metrics.count_cost(cost, exchange.call_type, estimated=estimated)

    def alert(self, text: str) -> None:
        """Print an alert, keep it for the live page, and post it to `alert_url`."""
        note(f"gateway: {text}")
        self.last_alert = text
        self.metrics.alerts.inc()
        if self.settings.alert_url:
            self._background.start(self._post_alert(self.settings.alert_url, text))

    async def _post_alert(self, url: str, text: str) -> None:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with (
                asyncio.timeout(_ALERT_TIMEOUT_S),
                self._http.post(url, json={"text": text}) as response,
            ):
                if response.ok:
                    return
        note("gateway: the alert did not reach gateway.alert_url.")


def _requested_model(exchange: Exchange) -> RequestedModel:
    name = exchange.target.deployment or exchange.body.get("model")
    return RequestedModel(str(name), is_deployment=bool(exchange.target.deployment or not name))


def _estimate_usage(body: Json, reply: Reply | None) -> Usage:
    output = []
    if reply:
        output = [reply.message.get(key) or "" for key in _OUTPUT_FIELDS]
    return Usage(prompt_tokens=estimate_tokens(body), completion_tokens=estimate_tokens(output))
