"""The cascade: it gets a student's step for a request, or says why the teacher must take it.

The gateway and Reactune's own loop both call this, so an evaluation measures what is deployed.
They differ only in how a request reaches the student's server, which they pass in as `ask`.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from reactune_serve.base.json_values import Json, loads
from reactune_serve.gateway.contracts import PROMPT_CHANGED, Student, StudentRequest
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.protocols.next_best import SCORED, second_guess
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.requests import (
    NotChatError,
    as_chat,
    beyond_a_student,
    output_format,
    token_limit,
)

STUDENT_DOWN = "student_down"
STUDENT_SLOW = "student_slow"
STUDENT_REFUSED = "student_refused"
UNREADABLE_REQUEST = "unreadable_request"

Ask = Callable[[Json], Awaitable[Reply]]
"""Sends a chat request to the student's server.

If no reply comes, it raises `EscalationError` with one of the three `STUDENT_` reasons.
"""


class EscalationError(Exception):
    """The teacher must take this step. `record` is the reason and its evidence, as it is stored."""

    def __init__(self, reason: str, **evidence: object) -> None:
        super().__init__(reason)
        self.reason = reason
        self.record: Json = {"reason": reason, **evidence}


@dataclass(frozen=True)
class Attempt:
    """A student's reply to one request, and what is wrong with it."""

    reply: Reply
    message: Json
    """The reply as the client is to get it."""
    confidence: float | None
    fault: str | None
    """Why a cascade would not let it through."""
    violated_field: str | None
    """The field of the request that it disobeys. No mode lets that through."""


@dataclass(frozen=True)
class Cascade:
    """Call `prepare` and then `answer`. Either raises `EscalationError` for the teacher."""

    students: Sequence[Student]
    settings: GatewaySettings
    checks_steps: bool = True
    """False in `student` mode, where only a request that no student can serve is escalated."""

    def prepare(self, path: str, body: Json) -> StudentRequest:
        """Find the first student that knows the request's prompt, and rewrite it for that one."""
        try:
            teachers_field = beyond_a_student(path, body)
            prepared = None if teachers_field else self._first_match(as_chat(path, body))
        except NotChatError as error:
            raise EscalationError(str(error)) from None
        except Exception as error:  # However odd a request is, the teacher may understand it.
            raise EscalationError(UNREADABLE_REQUEST, detail=type(error).__name__) from None
        if prepared is None:
            raise EscalationError(teachers_field or PROMPT_CHANGED)
        return prepared

    async def answer(self, prepared: StudentRequest, body: Json, ask: Ask) -> Attempt:
        """The student's reply, if it may go to the client."""
        if self.checks_steps and prepared.setback:
            raise EscalationError(prepared.setback)
        attempt = await self.attempt(prepared, body, ask)
        if self.checks_steps and attempt.fault:
            raise EscalationError(attempt.fault, student_reply=attempt.message)
        if attempt.violated_field:
            raise EscalationError(attempt.violated_field, student_reply=attempt.message)
        return attempt

    async def attempt(self, prepared: StudentRequest, body: Json, ask: Ask) -> Attempt:
        """The student's reply, good or bad. Shadow mode records this."""

        def is_sound(reply: Reply) -> bool:
            check = prepared.check(reply)
            return not check.stuck and check.fault not in ("does_not_parse", "breaks_schema")

        request = prepared.request | self._sampling(prepared.model, body)
        reply = await ask(request | SCORED if prepared.second_guesses else request)
        check = prepared.check(reply)
        if check.stuck and prepared.second_guesses:
            reply = await second_guess(request, reply, prepared.second_guesses, ask, is_sound)
            check = prepared.check(reply)
        violated = _violated_field(body, check.message)
        return Attempt(reply, check.message, check.confidence, check.fault, violated)

    def _first_match(self, chat: Json) -> StudentRequest | None:
        for student in self.students:
            if prepared := student.prepare(chat):
                return prepared
        return None

    def _sampling(self, model: str, body: Json) -> Json:
        settings = self.settings
        most = settings.student_max_tokens
        fields: Json = {"model": model, "max_tokens": min(token_limit(body) or most, most)}
        temperature = settings.student_temperature
        if temperature is None:
            temperature = body.get("temperature")
        if temperature is not None:
            fields["temperature"] = temperature
        if body.get("stop") is not None:
            fields["stop"] = body["stop"]
        if self.checks_steps and settings.min_logprob is not None:
            fields["logprobs"] = True
        return fields


def _violated_field(body: Json, message: Json) -> str | None:
    called = [call["function"]["name"] for call in message.get("tool_calls") or ()]
    if not _obeys_tool_choice(body.get("tool_choice"), called):
        return "tool_choice"
    if body.get("parallel_tool_calls") is False and len(called) > 1:
        return "parallel_tool_calls"
    if output_format(body) == "json_object" and not called and not _is_object(message["content"]):
        return "response_format"
    return None


def _obeys_tool_choice(choice: Json | str | None, called: list[str]) -> bool:
    if isinstance(choice, dict):
        return called == [choice.get("function", choice).get("name")]
    return {"none": not called, "required": bool(called)}.get(choice or "auto", True)


def _is_object(text: str | None) -> bool:
    try:
        return isinstance(loads(text or ""), dict)
    except ValueError:
        return False
