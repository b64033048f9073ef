"""Runs the student on requests that the teacher has answered, and records how it did."""

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.background import BackgroundTasks
from reactune_serve.gateway.cascade import EscalationError
from reactune_serve.gateway.contracts import DOUBTS
from reactune_serve.gateway.exchange import Exchange
from reactune_serve.gateway.metrics import Metrics
from reactune_serve.gateway.plan import Plan
from reactune_serve.gateway.recording import Recorder
from reactune_serve.gateway.replicas import Replicas
from reactune_serve.protocols.plain_chat import UNREADABLE_REQUEST
from reactune_serve.protocols.replies import Reply

_MAX_SHADOWS = 64


class Shadows:
    """The student's requests whose replies no client sees."""

    def __init__(self, replicas: Replicas, metrics: Metrics, recorder: Recorder) -> None:
        self.tasks = BackgroundTasks()
        self._replicas = replicas
        self._metrics = metrics
        self._recorder = recorder

    def start(self, exchange: Exchange, plan: Plan, teacher_reply: Reply) -> None:
        """Ask the student in the background, unless it has too many shadows already."""
        if len(self.tasks) >= _MAX_SHADOWS:
            self._metrics.shadow.labels("student_busy").inc()
        else:
            self.tasks.start(self._run(exchange, plan, teacher_reply))

    async def _run(self, exchange: Exchange, plan: Plan, teacher_reply: Reply) -> None:
        try:
            comparison = await self._compare(exchange, plan, teacher_reply)
        except EscalationError as escalation:
            comparison = {"result": escalation.reason}
        except Exception:
            comparison = {"result": UNREADABLE_REQUEST}
        self._metrics.shadow.labels(comparison["result"]).inc()
        record = {
            "response_id": teacher_reply.id,
            "student": exchange.student,
            "call_type": plan.call_type,
            "conversation": exchange.conversation,
        }
        self._recorder.write("shadow", record | comparison, exchange.secret_keys)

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
