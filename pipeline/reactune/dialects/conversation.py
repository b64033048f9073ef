"""Writes a run as chat messages. The agent loop and the formatter share this, so that a student
is trained on what it will be sent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reactune.core.trajectory import Call, Step, ToolSpec, UserTurn
from reactune.dialects.base import Dialect
from reactune.dialects.native import tool_schema
from reactune_serve.base.json_values import Json
from reactune_serve.model.control_tokens import escape


@dataclass(frozen=True)
class Written:
    message: Json
    step: Step | None = None
    """For an assistant message, the step that it says."""


def preamble(dialect: Dialect, instructions: str, tools: Sequence[ToolSpec]) -> Json:
    """The static part of a request: its system message and, for native calls, its `tools`."""
    parts = [instructions.strip(), dialect.tool_prompt(tools) if tools else ""]
    system = "\n\n".join(filter(None, parts))
    request: Json = {"messages": [{"role": "system", "content": system}] if system else []}
    if dialect.native and tools:
        request["tools"] = [tool_schema(tool) for tool in tools]
    escaped: Json = escape(request)
    return escaped


def write_turns(
    dialect: Dialect, turns: Sequence[UserTurn | Step], tools: Sequence[ToolSpec], calls: int = 0
) -> Iterator[Written]:
    """`calls` counts the calls before these turns, so that call ids stay unique."""
    for turn in turns:
        if isinstance(turn, UserTurn):
            yield _user(f"{turn.context}\n\nQuestion: {turn.text}" if turn.context else turn.text)
        elif turn.malformed:
            text = escape(turn.malformed.text) or "(empty)"
            yield Written({"role": "assistant", "content": text}, turn)
            if turn.malformed.feedback is not None:
                yield _user(turn.malformed.feedback)
        else:
            yield from _write_step(dialect, turn, tools, calls)
            calls += len(turn.calls)


def _write_step(
    dialect: Dialect, step: Step, tools: Sequence[ToolSpec], calls_before: int
) -> Iterator[Written]:
    # Providers reuse call ids and some templates demand nine alphanumerics, so ids are our own.
    calls = [
        Call(
            tool=call.tool,
            arguments=escape(call.arguments),
            observation=call.observation,
            id=f"call{n:05d}",
        )
        for n, call in enumerate(step.calls, start=calls_before + 1)
    ]
    # A text dialect has one call a step, so parallel calls become steps in a row.
    groups = [calls] if dialect.native or not calls else [[call] for call in calls]
    for index, group in enumerate(groups):
        thought = escape(step.thought) if index == 0 else ""
        said = Step(thought=thought, calls=group, answer=escape(step.answer), masked=step.masked)
        yield Written(dialect.render(said, tools), said)
        for call in group:
            if call.observation is None:
                continue
            if dialect.native:
                content = escape(call.observation)
                yield Written({"role": "tool", "tool_call_id": call.id, "content": content})
            else:
                yield _user(dialect.observation(call.observation))


def _user(text: str) -> Written:
    return Written({"role": "user", "content": escape(text)})
