"""Finds the call type and the conversation of a request, and the mode that applies to it."""

from dataclasses import dataclass, replace
from functools import partial

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.cascade import Ask, Cascade, EscalationError
from reactune_serve.gateway.contracts import PROMPT_CHANGED, TEACHERS_CALL_TYPE, StudentRequest
from reactune_serve.gateway.conversations import Conversations, Position
from reactune_serve.gateway.exchange import Exchange
from reactune_serve.gateway.replicas import Replicas
from reactune_serve.gateway.router import ActiveRoute
from reactune_serve.gateway.settings import GatewaySettings, Mode, Side
from reactune_serve.protocols.plain_chat import UNREADABLE_REQUEST

_NO_CONVERSATION = Position("")


@dataclass
class Plan:
    """How one request is to be answered. A later switch does not change it."""

    active: ActiveRoute
    cascade: Cascade
    mode: Mode = "teacher"
    """The mode of the request's call type."""
    call_type: str | None = None
    prepared: StudentRequest | None = None
    refusal: Json | None = None
    """The record of the escalation, if no student may be asked."""
    conversation: Position = _NO_CONVERSATION
    side: Side | None = None
    """The side to which chance gave the conversation, if the mode divides conversations."""
    reached_teacher: bool = False
    """Whether the request was sent to the teacher, and so costs money."""

    @property
    def offers_to_student(self) -> bool:
        """Whether a student is to answer, so that an answer from the teacher is an escalation."""
        if self.mode == "teacher":
            return self.active.route.mode not in ("teacher", "shadow")
        return self.mode != "shadow" and self.side != "teacher"

    @property
    def is_evidence(self) -> bool:
        """Whether the exchange is part of a shadow's or a canary's evidence."""
        return self.mode == "shadow" or self.active.route.compares

    def student_request(self) -> StudentRequest:
        """Return the request for the student. Raises `EscalationError` if there is none."""
        if self.prepared is None:
            raise EscalationError(**(self.refusal or {"reason": PROMPT_CHANGED}))
        return self.prepared

    def ask(self, replicas: Replicas) -> Ask:
        """Return the function that sends this conversation's requests to a replica."""
        return partial(replicas.ask, self.active.urls, self.conversation.key)


def make_plan(
    exchange: Exchange, active: ActiveRoute, settings: GatewaySettings, conversations: Conversations
) -> Plan:
    """Match a model call against the students of a route."""
    plan = Plan(active, Cascade(active.students, settings, thresholds=active.route.thresholds))
    if active.route.mode == "teacher":
        return plan
    run_key = ""
    try:
        prepared = plan.cascade.prepare(exchange.path, exchange.body)
        run_key, plan.call_type, plan.prepared = prepared.run_key, prepared.call_type, prepared
    except EscalationError as escalation:
        plan.refusal = escalation.record
        plan.call_type = escalation.record.get("call_type")
    except Exception as error:  # Using a student must not make any request fail, however odd.
        plan.refusal = {"reason": UNREADABLE_REQUEST, "detail": type(error).__name__}
    if exchange.session or not active.divides_conversations:
        plan.conversation = Position(exchange.session or run_key)
    else:
        plan.conversation = conversations.locate(exchange.path, exchange.body, run_key)
    plan.mode = active.route.mode_for(plan.call_type)
    if plan.mode == "teacher":
        plan.prepared = None
        plan.refusal = {"reason": TEACHERS_CALL_TYPE, "call_type": plan.call_type}
    elif plan.mode == "student":
        plan.cascade = replace(plan.cascade, checks_steps=False)
    elif plan.prepared:
        plan.side = active.side_of(plan.conversation.key, plan.mode)
    return plan
