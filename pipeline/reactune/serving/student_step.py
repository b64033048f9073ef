"""Holds one request that was rewritten for a student, and checks the student's reply to it."""

from dataclasses import dataclass, replace
from functools import cached_property

from reactune.agent import escalation
from reactune.agent.grounding.reader import StudentReader
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Step, UserTurn
from reactune.prompts.call_types import to_real_values
from reactune.prompts.matching import Match
from reactune.prompts.scratchpads import scratchpad_start
from reactune.prompts.translation import after_open_label, translate_reply
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.contracts import UNGROUNDED, Difference, ReplyCheck
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.model.control_tokens import unescape
from reactune_serve.protocols.replies import Reply

_NAMING_KINDS = ("id", "value")
_DOES_NOT_PARSE = "does_not_parse"


@dataclass
class StudentStep:
    """Implements `StudentRequest`."""

    model: str
    request: Json
    _chat: Json
    _match: Match
    _reader: StudentReader
    _turns: list[UserTurn | Step]
    _settings: GatewaySettings
    second_guesses: int

    @property
    def call_type(self) -> str:
        """Return the name of the request's call type."""
        return self._match.prompt.name

    @cached_property
    def run_key(self) -> str:
        """Return a hash of the prompt, the first question and the short values in the slots.

        The time and the passages are left out, since they may change from step to step.
        """
        prompt, slots = self._match.prompt, self._match.slots
        user_texts = (turn.text for turn in self._turns if isinstance(turn, UserTurn))
        first_text = next(user_texts, "")
        question = first_text[: scratchpad_start(first_text)].strip()
        values = [
            value for name, value in slots.items() if prompt.slots[name].kind in _NAMING_KINDS
        ]
        return fingerprint([prompt.key(), question, *values])

    @property
    def is_first_step(self) -> bool:
        """Return whether the request holds no earlier step."""
        return not any(isinstance(turn, Step) for turn in self._turns)

    @property
    def early_escalation(self) -> str | None:
        """Return the reason to escalate without asking the student, if there is one."""
        return escalation.reason_before_reply(self._turns, self._settings)

    def check(self, reply: Reply) -> ReplyCheck:
        """Apply the escalation rules to the student's reply, as the client is to get it."""
        client = self._reader.client
        reply = self._with_real_values(reply)
        confidence = escalation.confidence(reply.logprobs, terse=self._reader.terse)
        unusable = UNGROUNDED if self._reader.has_invented_value(reply) else None
        if self._reader.terse:
            translated = translate_reply(unescape(reply.message), client)
            if translated is None:
                return ReplyCheck(reply.message, _DOES_NOT_PARSE, unusable=_DOES_NOT_PARSE)
            reply = replace(reply, message=after_open_label(translated, self._chat))
        message = escalation.to_client_message(reply, client)
        fault = unusable or escalation.reason_after_reply(
            reply, client, self._match.prompt, self._turns, self._settings, confidence
        )
        step = client.parse(message)
        stuck = escalation.is_stuck(step, self._turns)
        tools = [call.tool for call in step.calls]
        return ReplyCheck(message, fault, confidence, stuck, unusable, tools)

    def grounding_fields(self, reply: Reply) -> Json:
        """Return the request fields that force real values in place of invented ones, or `{}`."""
        return self._reader.grounding_fields(self._with_real_values(reply))

    def difference(self, student: Json, teacher: Json) -> Difference | None:
        """Return how two messages differ, or None if they have the same calls or answer."""
        student_step = self._reader.client.parse(student)
        teacher_step = self._reader.client.parse(teacher)
        if student_step.malformed:
            return "calls"
        if escalation.comparison_key(student_step) == escalation.comparison_key(teacher_step):
            return None
        if student_step.answer is None or teacher_step.answer is None:
            return "calls"
        return "wording"

    def with_threshold(self, min_logprob: float | None) -> "StudentStep":
        """Return the same request, with another threshold for the confidence of its reply."""
        settings = self._settings.model_copy(update={"min_logprob": min_logprob})
        return replace(self, _settings=settings)

    def _with_real_values(self, reply: Reply) -> Reply:
        """A redacted value of the prompt was absorbed as its stand-in, which no user must see."""
        return replace(reply, message=to_real_values(reply.message, self._match.stand_ins))
