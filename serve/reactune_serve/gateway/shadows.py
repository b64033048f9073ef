"""Runs the student on requests that the teacher has answered, and records how it did."""

import time

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.background import BackgroundTasks
from reactune_serve.gateway.cascade import STUDENT_SLOW, EscalationError
from reactune_serve.gateway.contracts import DOUBTS
from reactune_serve.gateway.exchange import Exchange
from reactune_serve.gateway.metrics import Metrics
from reactune_serve.gateway.plan import Plan
from reactune_serve.gateway.recording import Recorder
from reactune_serve.gateway.replicas import Replicas
from reactune_serve.protocols.plain_chat import UNREADABLE_REQUEST
from reactune_serve.protocols.replies import Reply

_FIRST_LIMIT = 8
_MAX_SHADOWS = 64
_TIMELY_SHARE = 0.25
"""A reply is timely if it takes at most this share of the student's timeout."""


class Shadows:
    """The student's requests whose replies no client sees.

    The limit on their number rises with each timely reply, and falls with each late one. Under a
    fixed limit, a student that is slower than the traffic would answer no request in time.
    """

    def __init__(
        self, replicas: Replicas, metrics: Metrics, recorder: Recorder, timeout_s: float
    ) -> None:
        self.tasks = BackgroundTasks()
        self._replicas = replicas
        self._metrics = metrics
        self._recorder = recorder
        self._timely_s = _TIMELY_SHARE * timeout_s
        self._limit = _FIRST_LIMIT

    def start(self, exchange: Exchange, plan: Plan, teacher_reply: Reply) -> None:
        """Ask the student in the background, unless it has too many shadows already."""
        if len(self.tasks) >= self._limit:
            self._metrics.shadow.labels("student_busy").inc()
        else:
            self.tasks.start(self._run(exchange, plan, teacher_reply))

    async def _run(self, exchange: Exchange, plan: Plan, teacher_reply: Reply) -> None:
        started = time.monotonic()
        try:
            comparison = await self._compare(exchange, plan, teacher_reply)
        except EscalationError as escalation:
            comparison = {"result": escalation.reason}
        except Exception:
            comparison = {"result": UNREADABLE_REQUEST}
        if "student_reply" in comparison or comparison["result"] == STUDENT_SLOW:
            self._adapt_limit(time.monotonic() - started)
        self._metrics.shadow.labels(comparison["result"]).inc()
        record = {
            "response_id": teacher_reply.id,
            "student": exchange.student,
            "call_type": plan.call_type,
            "conversation": exchange.conversation,
        }
        self._recorder.write("shadow", record | comparison, exchange.secret_keys)

    def _adapt_limit(self, seconds: float) -> None:
        if seconds <= self._timely_s:
            self._limit = min(self._limit + 1, _MAX_SHADOWS)
        else:
            self._limit = max(self._limit - 1, 1)

    async def _compare(self, exchange: Exchange, plan: Plan, teacher_reply: Reply) -> Json:
        prepared = plan.student_request()
        exchange.student = prepared.model
        attempt = await plan.cascade.attempt(prepared, exchange.body, plan.ask(self._replicas))
        difference = prepared.difference(attempt.message, teacher_reply.message)
        # Doubt comes last, so that a reader can tell what another threshold would change.
        fault = attempt.fault
        if fault is None or fault in DOUBTS:
            fault = attempt.violated_field or fault
        return {
            "result": "differed" if difference else "agreed",
            "difference": difference,
            "would_escalate": prepared.early_escalation or fault,
            "confidence": attempt.confidence,
            "tools": attempt.tools,
            "student_reply": attempt.message,
        }
