"""Decides who answers a request, and accounts for it."""

import asyncio
import time
from contextlib import suppress
from functools import partial

import aiohttp
import orjson

from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import STUDENT_KEY_ENV, read_key
from reactune_serve.gateway.background import Background
from reactune_serve.gateway.caching import CacheLookup
from reactune_serve.gateway.cascade import (
    STUDENT_DOWN,
    STUDENT_SLOW,
    UNREADABLE_REQUEST,
    Ask,
    Attempt,
    Cascade,
    EscalationError,
)
from reactune_serve.gateway.contracts import Cache, Price, StudentRequest
from reactune_serve.gateway.exchange import Exchange
from reactune_serve.gateway.history import StudentResponses
from reactune_serve.gateway.metrics import Metrics
from reactune_serve.gateway.recording import Recorder
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.replicas import Replicas
from reactune_serve.gateway.router import ActiveRoute, Router
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.spending import Ledger
from reactune_serve.gateway.teacher import Teacher
from reactune_serve.protocols.answers import as_stream, whole_answer
from reactune_serve.protocols.replies import Reply, read_reply
from reactune_serve.protocols.requests import PATHS, RESPONSES, inlined, input_items
from reactune_serve.protocols.tokens import estimate
from reactune_serve.protocols.usage import Usage

_MAX_SHADOWS = 64


class Gateway:
    def __init__(
        self,
        settings: GatewaySettings,
        router: Router,
        price: Price,
        http: aiohttp.ClientSession,
        teacher: Teacher,
        cache: Cache | None,
    ) -> None:
        self.settings, self.router, self.teacher = settings, router, teacher
        self.metrics, self.background = Metrics(), Background()
        folder = router.folder if settings.recording else None
        self.recorder = Recorder(folder, self.metrics.recording_faults.inc)
        self.ledger = Ledger(settings, router.state.spend, price, self._alert)
        self.metrics.spend.set_function(lambda: self.ledger.spend.usd)
        self.last_alert: str | None = None
        self._http, self._cache = http, CacheLookup(cache, teacher.base_url) if cache else None
        self._replicas = Replicas(http, read_key(STUDENT_KEY_ENV), settings.student_timeout_s)
        self._responses = StudentResponses()

    async def handle(self, exchange: Exchange) -> None:
        """Answer the client, or raise `RefusalError` before anything is sent."""
        active = self.router.active
        generates = exchange.method == "POST" and exchange.path in PATHS
        try:
            if generates and self._cache and (found := await self._cache.get(exchange)):
                exchange.served_by = "cache"
                await self._send(
                    exchange, found, False, Usage(prompt_tokens=0, completion_tokens=0)
                )
                return
            if generates and active.route.mode not in ("teacher", "shadow"):
                attempt = await self._student_step(exchange, active)
                if attempt:
                    said = attempt.reply
                    usage = said.usage or _estimate(exchange, said)
                    await self._send(exchange, attempt.message, said.cut_off, usage)
                    return
            await self._relay(exchange, generates)
        except asyncio.CancelledError:
            if not exchange.ended and generates:
                self._close(exchange, "client_hung_up")
            raise
        finally:
            if exchange.ended:
                reply = self._account(exchange)
                if generates and reply and self._cache and exchange.served_by == "teacher":
                    self.background.start(self._cache.put(exchange, reply))
                if generates and reply and active.route.mode == "shadow":
                    self._start_shadow(exchange, active, reply)

    async def _student_step(self, exchange: Exchange, active: ActiveRoute) -> Attempt | None:
        """The student's reply, or None if the teacher is to answer."""
        cascade = Cascade(active.students, self.settings, active.route.mode != "student")
        try:
            prepared = cascade.prepare(exchange.path, exchange.body)
            run_key = exchange.session or prepared.run_key
            if active.route.mode == "canary" and not active.in_canary(run_key):
                return None
            exchange.student, exchange.served_by = prepared.model, "student"
            ask = self._asker(exchange, active, prepared)
            attempt = await cascade.answer(prepared, exchange.body, ask)
        except EscalationError as escalation:
            if not cascade.checks_steps and escalation.reason in (STUDENT_DOWN, STUDENT_SLOW):
                raise RefusalError(503, escalation.reason, escalation.record["detail"]) from None
            exchange.escalation = escalation.record
        except Exception as error:  # No request, however odd, fails because a student is on duty.
            exchange.escalation = {"reason": UNREADABLE_REQUEST, "detail": type(error).__name__}
        else:
            exchange.confidence = attempt.confidence
            return attempt
        exchange.served_by = "teacher"
        self.metrics.escalations.labels(exchange.escalation["reason"]).inc()
        return None

    def _asker(self, exchange: Exchange, active: ActiveRoute, prepared: StudentRequest) -> Ask:
        return partial(self._replicas.ask, active.urls, exchange.session or prepared.run_key)

    async def _send(self, exchange: Exchange, message: Json, cut_off: bool, usage: Usage) -> None:
        path, body = exchange.path, exchange.body
        answer = whole_answer(path, body, message, cut_off, usage)
        if path == RESPONSES and body.get("store") is not False:
            self._responses.keep(answer["id"], input_items(body) + answer["output"])
        streams = bool(body.get("stream"))
        exchange.status = 200
        exchange.response += as_stream(path, body, answer) if streams else orjson.dumps(answer)
        self._close(exchange, "complete")
        kind = b"text/event-stream" if streams else b"application/json"
        await exchange.answer([(b"content-type", kind)])

    async def _relay(self, exchange: Exchange, generates: bool) -> None:
        body = exchange.body
        earlier = self._responses.items(body.get("previous_response_id")) if generates else None
        sent = orjson.dumps(inlined(body, earlier)) if earlier else exchange.raw
        if exchange.method != "POST":
            await self.teacher.relay(exchange, sent, self._close)
            return
        try:
            with self.ledger.holding(body):
                await self.teacher.relay(exchange, sent, self._close)
        except RefusalError as refusal:
            if exchange.escalation:
                exchange.status, exchange.response = refusal.status, bytearray(refusal.body)
                self._close(exchange, "error")
            raise

    def _close(self, exchange: Exchange, ended: str) -> None:
        exchange.ended = ended
        if exchange.path in PATHS:
            self.recorder.write("exchange", exchange.record(), exchange.keys)

    def _account(self, exchange: Exchange) -> Reply | None:
        """Count tokens and cost, once the client has its reply. Returns a whole reply."""
        assert exchange.ended
        if exchange.path not in PATHS:
            return None
        seconds = time.perf_counter() - exchange.started
        self.metrics.count_exchange(exchange.served_by, exchange.ended, seconds)
        if exchange.ended == "error":
            return None
        reply = read_reply(exchange.response.decode(errors="replace"))
        reported = reply.usage if reply else None
        usage, estimated = reported or _estimate(exchange, reply), reported is None
        if exchange.served_by != "cache":
            self.metrics.count_usage(exchange.served_by, usage, estimated=estimated)
        if exchange.served_by == "teacher":
            cost = self.ledger.charge(str(exchange.body.get("model")), usage, estimated=estimated)
            self.metrics.count_cost(cost, estimated=estimated)
        return reply if exchange.ended == "complete" else None

    def _start_shadow(self, exchange: Exchange, active: ActiveRoute, reply: Reply) -> None:
        if len(self.background) >= _MAX_SHADOWS:
            self.metrics.shadow.labels("student_busy").inc()
        else:
            self.background.start(self._shadow(exchange, active, reply))

    async def _shadow(self, exchange: Exchange, active: ActiveRoute, teachers: Reply) -> None:
        logged: Json
        try:
            cascade = Cascade(active.students, self.settings)
            prepared = cascade.prepare(exchange.path, exchange.body)
            exchange.student = prepared.model
            ask = self._asker(exchange, active, prepared)
            attempt = await cascade.attempt(prepared, exchange.body, ask)
            agrees = prepared.agrees(attempt.message, teachers.message)
            logged = {
                "result": "agreed" if agrees else "differed",
                "would_escalate": prepared.setback or attempt.fault or attempt.violated_field,
                "student_reply": attempt.message,
            }
        except EscalationError as escalation:
            logged = {"result": escalation.reason}
        except Exception:
            logged = {"result": UNREADABLE_REQUEST}
        self.metrics.shadow.labels(logged["result"]).inc()
        about = {"response_id": teachers.id, "student": exchange.student}
        self.recorder.write("shadow", about | logged, exchange.keys)

    def _alert(self, text: str) -> None:
        async def post(url: str) -> None:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(10), self._http.post(url, json={"text": text}) as reply:
                    if reply.ok:
                        return
            note("gateway: the alert did not reach gateway.alert_url.")

        note(f"gateway: {text}")
        self.last_alert = text
        self.metrics.alerts.inc()
        if self.settings.alert_url:
            self.background.start(post(self.settings.alert_url))


def _estimate(exchange: Exchange, reply: Reply | None) -> Usage:
    said = [reply.message.get(key) or "" for key in ("content", "tool_calls")] if reply else []
    return Usage(prompt_tokens=estimate(exchange.body), completion_tokens=estimate(said))
