"""Writes the turns of a run as the chat messages that a model is sent."""

from collections.abc import Sequence

from reactune.core.trajectory import Role, Step, ToolSpec, UserTurn, with_history
from reactune.dialects import Dialect
from reactune.dialects.conversation import write_turns
from reactune.dialects.thoughts import shorten_thought
from reactune.llm.quirks import with_provider_fields
from reactune_serve.base.json_values import Json


def write_history(
    dialect: Dialect,
    turns: Sequence[UserTurn | Step],
    tools: Sequence[ToolSpec],
    thoughts: str,
    recipient: Role | None,
) -> list[Json]:
    """Return the messages for `turns`, each step followed by its tool results.

    `thoughts` says how much of each thought to keep. Some providers want their own opaque fields
    back, such as signed reasoning, so the steps that `recipient` wrote include those fields.
    """
    messages: list[Json] = []
    earlier_calls = 0
    for turn in turns:
        written = write_turns(dialect, [shorten_thought(turn, thoughts)], tools, earlier_calls)
        message, *results = (entry.message for entry in written)
        earlier_calls += sum(
            len(each.calls) for each in with_history([turn]) if each.kind == "step"
        )
        if isinstance(turn, Step) and recipient and turn.exchange and turn.by == recipient:
            message = with_provider_fields(message, turn.exchange.reply)
        messages += [message, *results]
    return messages
