"""The cascade gets a student's step for a request, or says why the teacher must take it.

The gateway and Reactune's own loop both call this, so an evaluation measures what is deployed.
They differ only in how a request reaches the student's server, which they pass in as `ask`.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.contracts import (
    PROMPT_CHANGED,
    Difference,
    ReplyCheck,
    Student,
    StudentRequest,
)
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.violations import violated_rule, without_thought
from reactune_serve.protocols.next_best import LOGPROB_FIELDS, second_guess
from reactune_serve.protocols.plain_chat import UNREADABLE_REQUEST, NotChatError
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.requests import as_chat_with_rules, teacher_only_field, token_limit
from reactune_serve.protocols.table import PROTOCOLS

STUDENT_DOWN = "student_down"
STUDENT_SLOW = "student_slow"
STUDENT_REFUSED = "student_refused"
_GRAMMAR_FIELD = "structured_outputs"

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
    """The reason why a cascade would escalate this step, if there is one."""
    violated_field: str | None
    """The rule that the reply breaks, if it is one that is escalated in every mode."""
    tools: Sequence[str]
    """The tools that the reply calls."""


@dataclass(frozen=True)
class _PreparedRequest:
    """Implements `StudentRequest`: a student's own, with what the client's protocol demands."""

    student_request: StudentRequest
    chat: Json
    stop: list[str] | str | None

    @property
    def model(self) -> str:
        return self.student_request.model

    @property
    def call_type(self) -> str:
        return self.student_request.call_type

    @property
    def run_key(self) -> str:
        return self.student_request.run_key

    @property
    def is_first_step(self) -> bool:
        return self.student_request.is_first_step

    @property
    def early_escalation(self) -> str | None:
        return self.student_request.early_escalation

    @property
    def request(self) -> Json:
        if self.stop is None:
            return self.student_request.request
        return self.student_request.request | {"stop": self.stop}

    @property
    def second_guesses(self) -> int:
        if _GRAMMAR_FIELD in self.request:  # A grammar cannot start in the middle of a reply.
            return 0
        return self.student_request.second_guesses

    def check(self, reply: Reply) -> ReplyCheck:
        check = self.student_request.check(reply)
        return replace(check, message=without_thought(self.chat, check.message))

    def grounding_fields(self, reply: Reply) -> Json:
        return self.student_request.grounding_fields(reply)

    def difference(self, student: Json, teacher: Json) -> Difference | None:
        return self.student_request.difference(student, teacher)

    def with_threshold(self, min_logprob: float | None) -> StudentRequest:
        return replace(self, student_request=self.student_request.with_threshold(min_logprob))


@dataclass(frozen=True)
class Cascade:
    """Gets one step from a student: call `prepare`, and then `answer`.

    Either one raises `EscalationError` if the teacher must take the step.
    """

    students: Sequence[Student]
    settings: GatewaySettings
    checks_steps: bool = True
    """This is False in `student` mode, which escalates only what no student can serve."""
    thresholds: Mapping[str, float | None] = field(default_factory=dict)
    """The confidence thresholds of the call types that have their own."""

    def prepare(self, path: str, body: Json) -> StudentRequest:
        """Find the first student that knows the request's prompt, and rewrite it for that one."""
        try:
            if teachers_field := teacher_only_field(path, body):
                refusal: Json = {"reason": teachers_field}
            else:
                chat = as_chat_with_rules(path, body)
                if prepared := self._first_match(chat):
                    return _PreparedRequest(prepared, chat, PROTOCOLS[path].read_stop(body))
                refusal = self._explain_refusal(chat)
        except NotChatError as error:
            raise EscalationError(str(error)) from None
        except Exception as error:  # However odd a request is, the teacher may understand it.
            raise EscalationError(UNREADABLE_REQUEST, detail=type(error).__name__) from None
        raise EscalationError(**refusal)

    async def answer(self, prepared: StudentRequest, body: Json, ask: Ask) -> Attempt:
        """Return the student's reply if it may go to the client, and escalate otherwise."""
        if self.checks_steps and prepared.early_escalation:
            raise EscalationError(prepared.early_escalation)
        attempt = await self.attempt(prepared, body, ask)
        if self.checks_steps and attempt.fault:
            raise EscalationError(attempt.fault, student_reply=attempt.message)
        if attempt.violated_field:
            raise EscalationError(attempt.violated_field, student_reply=attempt.message)
        return attempt

    async def attempt(self, prepared: StudentRequest, body: Json, ask: Ask) -> Attempt:
        """Return the student's reply, whether it is good or bad. Shadow mode records this."""
        assert isinstance(prepared, _PreparedRequest), "It must be a result of `prepare`."

        def is_sound(reply: Reply) -> bool:
            check = prepared.check(reply)
            return not check.stuck and check.fault not in ("does_not_parse", "breaks_schema")

        request = prepared.request | self._sampling_fields(prepared.model, body)
        if prepared.second_guesses:
            reply = await ask(request | LOGPROB_FIELDS)
        else:
            reply = await _ask_with_fallback(request, ask)
        check = prepared.check(reply)
        if check.stuck and prepared.second_guesses:
            reply = await second_guess(request, reply, prepared.second_guesses, ask, is_sound)
            check = prepared.check(reply)
        # A cascade forces no value: a student that wanted another one has shown that it is lost.
        if not self.checks_steps and (fields := prepared.grounding_fields(reply)):
            reply = await _ask_with_fallback(request | fields, ask)
            check = prepared.check(reply)
        violated_field = violated_rule(prepared.chat, check.message, cut_off=reply.cut_off)
        violated_field = violated_field or check.unusable
        return Attempt(
            reply, check.message, check.confidence, check.fault, violated_field, check.tools
        )

    def _first_match(self, chat: Json) -> StudentRequest | None:
        for student in self.students:
            if prepared := student.prepare(chat):
                if prepared.call_type in self.thresholds:
                    return prepared.with_threshold(self.thresholds[prepared.call_type])
                return prepared
        return None

    def _explain_refusal(self, chat: Json) -> Json:
        """Say why no student takes a request. One that knows its call type explains it best."""
        refusals = [student.explain_refusal(chat) for student in self.students]
        refusals.append({"reason": PROMPT_CHANGED})
        return min(refusals, key=lambda refusal: refusal["reason"] == PROMPT_CHANGED)

    def _sampling_fields(self, model: str, body: Json) -> Json:
        """Combine the gateway's settings and the client's into the fields that a student gets."""
        settings = self.settings
        max_tokens = settings.student_max_tokens
        if client_limit := token_limit(body):
            max_tokens = min(client_limit, max_tokens)
        fields: Json = {"model": model, "max_tokens": max_tokens}
        temperature = settings.student_temperature
        if temperature is None:
            temperature = body.get("temperature")
        if temperature is not None:
            fields["temperature"] = temperature
        thresholds = (settings.min_logprob, settings.min_write_logprob)
        if self.checks_steps and (self.thresholds or thresholds != (None, None)):
            fields["logprobs"] = True
        return fields


async def _ask_with_fallback(request: Json, ask: Ask) -> Reply:
    """Ask the student. If its engine fails on a request with a grammar, ask again without one.

    An engine cannot compile every schema, and the reply is validated either way.
    """
    try:
        return await ask(request)
    except EscalationError as error:
        if _GRAMMAR_FIELD not in request or error.reason == STUDENT_SLOW:
            raise
    return await ask({name: value for name, value in request.items() if name != _GRAMMAR_FIELD})
