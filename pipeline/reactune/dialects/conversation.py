"""Writes a run as chat messages.

The agent loop and the formatter both use this, so a student is trained on what it will be sent.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reactune.core.trajectory import Call, Step, ToolSpec, UserTurn, with_history
from reactune.dialects.base import Dialect, join_lines
from reactune.dialects.native import tool_schema
from reactune_serve.base.json_values import Json
from reactune_serve.model.control_tokens import escape


@dataclass(frozen=True)
class RenderedMessage:
    """A chat message that was written from a turn."""

    message: Json
    step: Step | None = None
    """The step that the message holds, if it is an assistant message."""


def preamble(dialect: Dialect, instructions: str, tools: Sequence[ToolSpec]) -> Json:
    """Return the static part of a request: the system message and, for native calls, `tools`."""
    tool_prompt = dialect.tool_prompt(tools) if tools else ""
    if tool_prompt.strip() in instructions:  # The run came from a log of Reactune's own loop.
        tool_prompt = ""
    system = join_lines(instructions.strip(), tool_prompt, separator="\n\n")
    request: Json = {"messages": []}
    if system:
        request["messages"].append({"role": "system", "content": system})
    if dialect.native and tools:
        request["tools"] = [tool_schema(tool) for tool in tools]
    escaped: Json = escape(request)
    return escaped


def write_turns(
    dialect: Dialect, turns: Sequence[UserTurn | Step], tools: Sequence[ToolSpec], calls: int = 0
) -> Iterator[RenderedMessage]:
    """Yield the chat messages for some turns, with control tokens escaped.

    `calls` is the number of calls before these turns, so that call ids stay unique.
    """
    for turn in with_history(turns):
        if isinstance(turn, UserTurn):
            yield _user_message(_user_text(turn))
        elif turn.malformed:
            text = escape(turn.malformed.text) or "(empty)"
            yield RenderedMessage({"role": "assistant", "content": text}, turn)
            if turn.malformed.feedback is not None:
                yield _user_message(turn.malformed.feedback)
        else:
            yield from _write_step(dialect, turn, tools, calls)
            calls += len(turn.calls)


def _write_step(
    dialect: Dialect, step: Step, tools: Sequence[ToolSpec], calls_before: int
) -> Iterator[RenderedMessage]:
    # Providers reuse call ids and some templates demand nine alphanumerics, so we number them.
    calls = [
        Call(
            tool=call.tool,
            arguments=escape(call.arguments),
            observation=call.observation,
            id=f"call{number:05d}",
        )
        for number, call in enumerate(step.calls, start=calls_before + 1)
    ]
    groups = [calls]
    if calls and not dialect.native:
        # A text dialect has one call in each step, so parallel calls become consecutive steps.
        groups = [[call] for call in calls]
    thought = escape(step.thought)
    for group in groups:
        reply = Step(thought=thought, calls=group, answer=escape(step.answer), masked=step.masked)
        yield RenderedMessage(dialect.render(reply, tools), reply)
        thought = ""  # Only the first of these steps has the thought.
        for call in group:
            if call.observation is None:
                continue
            if dialect.native:
                content = escape(call.observation)
                yield RenderedMessage({"role": "tool", "tool_call_id": call.id, "content": content})
            else:
                yield _user_message(dialect.observation(call.observation))


def _user_text(turn: UserTurn) -> str:
    if turn.context:
        return f"{turn.context}\n\nQuestion: {turn.text}"
    return turn.text


def _user_message(text: str) -> RenderedMessage:
    return RenderedMessage({"role": "user", "content": escape(text)})
