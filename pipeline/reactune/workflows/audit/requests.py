"""Lists the requests behind a run, and says whether each one could be offered to a student."""

from collections.abc import Iterator
from dataclasses import dataclass

from reactune.config.data import RECORDED
from reactune.core.trajectory import Step, Trajectory, with_history
from reactune.dialects import get_dialect
from reactune.dialects.conversation import preamble, write_turns
from reactune.prompts.matching import Match, Mismatch
from reactune.prompts.samples import logged_dialect
from reactune.serving.students import explain_refusal
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.requests import as_chat, as_chat_with_rules, teacher_only_field


@dataclass(frozen=True)
class LoggedRequest:
    """One request to the model, with the step that answered it."""

    step: Step
    chat: Json
    teacher_only_field: str | None = None

    def refusal(self, result: Match | Mismatch) -> Json | None:
        """Return the escalation record that the gateway would write, given the request's match."""
        if self.teacher_only_field:
            return {"reason": self.teacher_only_field}
        if isinstance(result, Match) and result.prompt.learnt:
            return None
        return explain_refusal(result)


def requests_of(run: Trajectory) -> Iterator[LoggedRequest]:
    """Yield a run's requests. Those of a log of whole runs are written again from its steps."""
    if logged_dialect(run) == RECORDED:
        steps = (step for step in run.steps if step.exchange)
        for step, (body, _) in zip(steps, run.exchanges(), strict=True):
            assert step.exchange
            path = step.exchange.path
            chat = as_chat_with_rules(path, body)
            yield LoggedRequest(step, chat, teacher_only_field(path, body))
        return

    dialect = get_dialect(logged_dialect(run))
    opening = preamble(dialect, run.instructions, run.tools)
    messages, replies, call_count = opening["messages"], [], 0
    for turn in with_history(run.turns):
        if isinstance(turn, Step):
            replies.append((turn, len(messages)))
        written = write_turns(dialect, [turn], run.tools, call_count)
        messages += [entry.message for entry in written]
        call_count += len(turn.calls) if isinstance(turn, Step) else 0
    if replies:
        chat = as_chat(CHAT, opening)
        for step, position in replies:
            yield LoggedRequest(step, chat | {"messages": chat["messages"][:position]})
