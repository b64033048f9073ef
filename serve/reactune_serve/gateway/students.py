"""Gets a student's step for a request, or the reason why the teacher must take it."""

import hashlib
from dataclasses import dataclass

from reactune_serve.base.json_values import Json, loads
from reactune_serve.gateway.contracts import PROMPT_CHANGED, Assignment, Student
from reactune_serve.gateway.exchange import Exchange
from reactune_serve.gateway.replicas import NoReplyError, Replicas
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.state import Route
from reactune_serve.protocols.next_best import SCORED, second_guess
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.requests import (
    NotChatError,
    as_chat,
    beyond_a_student,
    output_format,
    token_limit,
)


class EscalationError(Exception):
    def __init__(self, reason: str, **evidence: object) -> None:
        super().__init__(reason)
        self.reason, self.record = reason, {"reason": reason, **evidence}


@dataclass(frozen=True)
class Attempt:
    reply: Reply
    message: Json
    fault: str | None
    """Why a cascade would not let it through."""
    breach: str | None
    """The field of the request that it disobeys. No mode lets that through."""


@dataclass(frozen=True)
class ActiveRoute:
    """The students of one route."""

    route: Route
    students: list[Student]
    urls: tuple[str, ...]

    def assign(self, exchange: Exchange) -> Assignment:
        if field := beyond_a_student(exchange.path, exchange.body):
            raise EscalationError(field)
        try:
            chat = as_chat(exchange.path, exchange.body)
        except NotChatError as error:
            raise EscalationError(str(error)) from None
        for student in self.students:
            if assignment := student.assign(chat):
                exchange.student = student.name
                return assignment
        raise EscalationError(PROMPT_CHANGED)

    def in_canary(self, run_key: str) -> bool:
        """By hash, so that a restart changes no run's side and a larger share only adds runs."""
        digest = hashlib.sha256(run_key.encode()).digest()
        return int.from_bytes(digest[:8]) < self.route.share * 2**64

    async def attempt(
        self,
        exchange: Exchange,
        assignment: Assignment,
        replicas: Replicas,
        settings: GatewaySettings,
    ) -> Attempt:
        body, most = exchange.body, settings.student_max_tokens
        fixed = settings.student_temperature
        sampling = {
            "model": exchange.student,
            "max_tokens": min(token_limit(body) or most, most),
            "temperature": body.get("temperature") if fixed is None else fixed,
            "stop": body.get("stop"),
            "logprobs": (settings.min_logprob is not None and self.route.mode != "student") or None,
        }
        request = assignment.request | {k: v for k, v in sampling.items() if v is not None}

        async def ask(request: Json) -> Reply:
            try:
                return await replicas.ask(
                    self.urls, exchange.session or assignment.run_key, request
                )
            except NoReplyError as error:
                raise EscalationError(error.reason, detail=str(error)) from None

        def is_sound(reply: Reply) -> bool:
            judged = assignment.judge(reply)
            return not (judged.stuck or judged.fault in ("does_not_parse", "breaks_schema"))

        reply = await ask(request | (SCORED if assignment.second_guesses else {}))
        verdict = assignment.judge(reply)
        if verdict.stuck and assignment.second_guesses:
            reply = await second_guess(request, reply, assignment.second_guesses, ask, is_sound)
            verdict = assignment.judge(reply)
        exchange.confidence = verdict.confidence
        return Attempt(reply, verdict.message, verdict.fault, _breach(body, verdict.message))


def _breach(body: Json, message: Json) -> str | None:
    called = [call["function"]["name"] for call in message.get("tool_calls") or ()]
    choice = body.get("tool_choice")
    if isinstance(choice, dict):
        obeyed = called == [choice.get("function", choice).get("name")]
    else:
        obeyed = {"none": not called, "required": bool(called)}.get(choice or "auto", True)
    if not obeyed:
        return "tool_choice"
    if body.get("parallel_tool_calls") is False and len(called) > 1:
        return "parallel_tool_calls"
    if output_format(body) == "json_object" and not called:
        try:
            return None if isinstance(loads(message["content"] or ""), dict) else "response_format"
        except ValueError:
            return "response_format"
    return None
