"""Decides who answers a request, and records and counts the exchange."""

import asyncio
import time
from contextlib import suppress
from functools import partial

import aiohttp
import orjson

from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import STUDENT_KEY_ENV, read_key
from reactune_serve.gateway.background import BackgroundTasks
from reactune_serve.gateway.caching import CacheLookup
from reactune_serve.gateway.cascade import (
    STUDENT_DOWN,
    STUDENT_SLOW,
    Ask,
    Attempt,
    Cascade,
    EscalationError,
)
from reactune_serve.gateway.contracts import Cache, Price, StudentRequest
from reactune_serve.gateway.events import EVENT_STREAM, encode_events
from reactune_serve.gateway.exchange import Ending, Exchange
from reactune_serve.gateway.history import ResponseHistory
from reactune_serve.gateway.metrics import Metrics
from reactune_serve.gateway.recording import Recorder
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.replicas import Replicas
from reactune_serve.gateway.router import ActiveRoute, Router
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.spending import Ledger
from reactune_serve.gateway.teacher import Teacher
from reactune_serve.protocols.interface import OutgoingReply
from reactune_serve.protocols.plain_chat import UNREADABLE_REQUEST
from reactune_serve.protocols.replies import Reply, read_reply
from reactune_serve.protocols.table import PROTOCOLS
from reactune_serve.protocols.tokens import estimate_tokens
from reactune_serve.protocols.usage import Usage

_MAX_SHADOWS = 64
_ALERT_TIMEOUT_S = 10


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
        self.background = BackgroundTasks()
        recording_folder = router.folder if settings.recording else None
        self.recorder = Recorder(recording_folder, self.metrics.recording_faults.inc)
        self.ledger = Ledger(settings, router.state.spend, price, self._alert)
        self.metrics.spend.set_function(lambda: self.ledger.spend.usd)
        self.last_alert: str | None = None
        self._http = http
        self._cache = CacheLookup(cache, teacher.base_url) if cache else None
        self._replicas = Replicas(http, read_key(STUDENT_KEY_ENV), settings.student_timeout_s)
        self._history = ResponseHistory()

    async def handle(self, exchange: Exchange) -> None:
        """Answer the client, or raise `RefusalError` before anything is sent."""
        active = self.router.active  # A switch must not change the route of an open request.
        try:
            await self._answer(exchange, active)
        except asyncio.CancelledError:
            if exchange.is_model_call and not exchange.ended:
                self._close(exchange, "client_hung_up")
            raise
        finally:
            self._follow_up(exchange, active)

    async def _answer(self, exchange: Exchange, active: ActiveRoute) -> None:
        reply = None
        if exchange.is_model_call:
            reply = await self._from_cache(exchange) or await self._from_student(exchange, active)
        if reply:
            await self._send(exchange, reply)
        else:
            await self._relay(exchange)

    async def _from_cache(self, exchange: Exchange) -> OutgoingReply | None:
        if self._cache is None:
            return None
        message = await self._cache.get(exchange)
        if not message:
            return None
        exchange.served_by = "cache"
        return OutgoingReply(message, Usage(prompt_tokens=0, completion_tokens=0))

    async def _from_student(self, exchange: Exchange, active: ActiveRoute) -> OutgoingReply | None:
        if active.route.mode in ("teacher", "shadow"):
            return None
        attempt = await self._run_cascade(exchange, active)
        if attempt is None:
            return None
        usage = attempt.reply.usage or _estimate_usage(exchange.body, attempt.reply)
        return OutgoingReply(attempt.message, usage, attempt.reply.cut_off)

    async def _run_cascade(self, exchange: Exchange, active: ActiveRoute) -> Attempt | None:
        """Return the student's reply, or None if the teacher is to answer."""
        mode = active.route.mode
        cascade = Cascade(active.students, self.settings, checks_steps=mode != "student")
        try:
            prepared = cascade.prepare(exchange.path, exchange.body)
            run_key = _run_key(exchange, prepared)
            if mode == "canary" and not active.in_canary(run_key):
                return None
            exchange.student, exchange.served_by = prepared.model, "student"
            attempt = await cascade.answer(prepared, exchange.body, self._ask_for(active, run_key))
        except EscalationError as escalation:
            if mode == "student" and escalation.reason in (STUDENT_DOWN, STUDENT_SLOW):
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

    def _ask_for(self, active: ActiveRoute, run_key: str) -> Ask:
        """Return the function that sends this run's requests to a replica."""
        return partial(self._replicas.ask, active.urls, run_key)

    async def _send(self, exchange: Exchange, reply: OutgoingReply) -> None:
        """Write a reply in the client's protocol, record it, and then send it."""
        protocol, body = PROTOCOLS[exchange.path], exchange.body
        payload = protocol.write_reply(body, reply)
        self._history.remember(exchange.path, body, payload)
        exchange.status = 200
        if body.get("stream"):
            content_type = EVENT_STREAM
            exchange.response += encode_events(protocol.split_into_events(body, payload))
        else:
            content_type = "application/json"
            exchange.response += orjson.dumps(payload)
        self._close(exchange, "complete")
        await exchange.send_whole([(b"content-type", content_type.encode())])

    async def _relay(self, exchange: Exchange) -> None:
        """Pass the request to the teacher, if the spend cap allows it."""
        if exchange.method != "POST":
            await self.teacher.relay(exchange, exchange.raw_body, self._close)
            return
        raw_body = exchange.raw_body
        if expanded := self._history.expand(exchange.body):
            raw_body = orjson.dumps(expanded)
        try:
            with self.ledger.reserve(exchange.body):
                await self.teacher.relay(exchange, raw_body, self._close)
        except RefusalError as refusal:
            if exchange.escalation:  # The escalation is recorded, although nobody answered it.
                exchange.status, exchange.response = refusal.status, bytearray(refusal.body)
                self._close(exchange, "error")
            raise

    def _close(self, exchange: Exchange, ending: Ending) -> None:
        """Mark the exchange as ended, and record it if it used a protocol's route."""
        exchange.ended = ending
        if exchange.path in PROTOCOLS:
            self.recorder.write("exchange", exchange.to_record(), exchange.secret_keys)

    def _follow_up(self, exchange: Exchange, active: ActiveRoute) -> None:
        """Count, cache and shadow an exchange. The client has its reply, so it does not wait."""
        if not exchange.ended or exchange.path not in PROTOCOLS:
            return
        seconds = time.perf_counter() - exchange.started
        self.metrics.count_exchange(exchange.served_by, exchange.ended, seconds)
        if exchange.ended == "error":
            return
        reply = read_reply(exchange.response.decode(errors="replace"))
        self._count_usage(exchange, reply)
        if reply is None or exchange.ended != "complete" or not exchange.is_model_call:
            return
        if self._cache and exchange.served_by == "teacher":
            self.background.start(self._cache.put(exchange, reply))
        if active.route.mode == "shadow":
            self._start_shadow(exchange, active, reply)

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
            cost = self.ledger.charge(str(exchange.body.get("model")), usage, estimated=estimated)
            self.metrics.count_cost(cost, estimated=estimated)

    def _start_shadow(self, exchange: Exchange, active: ActiveRoute, teacher_reply: Reply) -> None:
        if len(self.background) >= _MAX_SHADOWS:
            self.metrics.shadow.labels("student_busy").inc()
        else:
            self.background.start(self._shadow(exchange, active, teacher_reply))

    async def _shadow(self, exchange: Exchange, active: ActiveRoute, teacher_reply: Reply) -> None:
        """Run the student on a request that the teacher has answered, and record how it did."""
        try:
            comparison = await self._compare_student(exchange, active, teacher_reply)
        except EscalationError as escalation:
            comparison = {"result": escalation.reason}
        except Exception:
            comparison = {"result": UNREADABLE_REQUEST}
        self.metrics.shadow.labels(comparison["result"]).inc()
        record = {"response_id": teacher_reply.id, "student": exchange.student} | comparison
        self.recorder.write("shadow", record, exchange.secret_keys)

    async def _compare_student(
        self, exchange: Exchange, active: ActiveRoute, teacher_reply: Reply
    ) -> Json:
        cascade = Cascade(active.students, self.settings)
        prepared = cascade.prepare(exchange.path, exchange.body)
        exchange.student = prepared.model
        ask = self._ask_for(active, _run_key(exchange, prepared))
        attempt = await cascade.attempt(prepared, exchange.body, ask)
        agrees = prepared.agrees(attempt.message, teacher_reply.message)
        return {
            "result": "agreed" if agrees else "differed",
            "would_escalate": prepared.early_escalation or attempt.fault or attempt.violated_field,
            "student_reply": attempt.message,
        }

    def _alert(self, text: str) -> None:
        """Print a spend alert, keep it for the live page, and post it to `alert_url`."""
        note(f"gateway: {text}")
        self.last_alert = text
        self.metrics.alerts.inc()
        if self.settings.alert_url:
            self.background.start(self._post_alert(self.settings.alert_url, text))

    async def _post_alert(self, url: str, text: str) -> None:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with (
                asyncio.timeout(_ALERT_TIMEOUT_S),
                self._http.post(url, json={"text": text}) as response,
            ):
                if response.ok:
                    return
        note("gateway: the alert did not reach gateway.alert_url.")


def _run_key(exchange: Exchange, prepared: StudentRequest) -> str:
    """Return a key that is the same for every step of a run. A client's session comes first."""
    return exchange.session or prepared.run_key


def _estimate_usage(body: Json, reply: Reply | None) -> Usage:
    output = []
    if reply:
        output = [reply.message.get(key) or "" for key in ("content", "tool_calls")]
    return Usage(prompt_tokens=estimate_tokens(body), completion_tokens=estimate_tokens(output))
