"""The cascade gets a student's step for a request, or says why the teacher must take it.

The gateway and Reactune's own loop both call this, so an evaluation measures what is deployed.
They differ only in how a request reaches the student's server, which they pass in as `ask`.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from reactune_serve.base.json_values import Json, loads
from reactune_serve.gateway.contracts import PROMPT_CHANGED, Student, StudentRequest
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.protocols.next_best import LOGPROB_FIELDS, second_guess
from reactune_serve.protocols.plain_chat import UNREADABLE_REQUEST, NotChatError
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.requests import (
    as_chat_with_rules,
    output_format,
    teacher_only_field,
    token_limit,
)

STUDENT_DOWN = "student_down"
STUDENT_SLOW = "student_slow"
STUDENT_REFUSED = "student_refused"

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
    """The field of the request that the reply disobeys. That is escalated in every mode."""


@dataclass(frozen=True)
class Cascade:
    """Gets one step from a student: call `prepare`, and then `answer`.

    Either one raises `EscalationError` if the teacher must take the step.
    """

    students: Sequence[Student]
    settings: GatewaySettings
    checks_steps: bool = True
    """This is False in `student` mode, which escalates only what no student can serve."""

    def prepare(self, path: str, body: Json) -> StudentRequest:
        """Find the first student that knows the request's prompt, and rewrite it for that one."""
        try:
            field = teacher_only_field(path, body)
            if field:
                refusal: Json = {"reason": field}
            else:
                chat = as_chat_with_rules(path, body)
                if prepared := self._first_match(chat):
                    return prepared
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

        def is_sound(reply: Reply) -> bool:
            check = prepared.check(reply)
            return not check.stuck and check.fault not in ("does_not_parse", "breaks_schema")

        request = prepared.request | self._sampling_fields(prepared.model, body)
        if prepared.second_guesses:
            reply = await ask(request | LOGPROB_FIELDS)
        else:
            reply = await ask(request)
        check = prepared.check(reply)
        if check.stuck and prepared.second_guesses:
            reply = await second_guess(request, reply, prepared.second_guesses, ask, is_sound)
            check = prepared.check(reply)
        violated_field = _violated_field(body, check.message)
        return Attempt(reply, check.message, check.confidence, check.fault, violated_field)

    def _first_match(self, chat: Json) -> StudentRequest | None:
        for student in self.students:
            if prepared := student.prepare(chat):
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
        if body.get("stop") is not None:
            fields["stop"] = body["stop"]
        if self.checks_steps and settings.min_logprob is not None:
            fields["logprobs"] = True
        return fields


def _violated_field(body: Json, message: Json) -> str | None:
    """Name the field of the request `body` that `message` disobeys, if there is one."""
    tool_names = [call["function"]["name"] for call in message.get("tool_calls") or ()]
    if not _obeys_tool_choice(body.get("tool_choice"), tool_names):
        return "tool_choice"
    if body.get("parallel_tool_calls") is False and len(tool_names) > 1:
        return "parallel_tool_calls"
    must_be_json = output_format(body) == "json_object" and not tool_names
    if must_be_json and not _is_json_object(message["content"]):
        return "response_format"
    return None


def _obeys_tool_choice(choice: Json | str | None, tool_names: list[str]) -> bool:
    if isinstance(choice, dict):
        required_name = choice.get("function", choice).get("name")
        return tool_names == [required_name]
    obeys_by_choice = {"none": not tool_names, "required": bool(tool_names)}
    return obeys_by_choice.get(choice or "auto", True)


def _is_json_object(text: str | None) -> bool:
    try:
        return isinstance(loads(text or ""), dict)
    except ValueError:
        return False
