"""Writes a recorded run as training rows that hold the messages as its client sent them.

A run is one row, but a new row starts wherever the client rewrote its history.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from reactune.core.json_values import dump
from reactune.core.trajectory import Framing, Step, Trajectory
from reactune.dialects import UnrepresentableError, get_dialect
from reactune.prompts.call_ids import with_numbered_calls
from reactune.prompts.clients import client_of
from reactune.prompts.matching import Match
from reactune.prompts.prompt import Prompt, count_leading_system
from reactune.prompts.student_view import UNKNOWN_CALL_TYPE, StudentView
from reactune.prompts.translation import terse_thoughts, to_terse
from reactune_serve.base.json_values import Json, loads
from reactune_serve.model.control_tokens import escape
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.requests import as_chat, as_chat_with_rules


def recorded_steps(run: Trajectory) -> Iterator[tuple[Step, Json, Json]]:
    """Yield each recorded step with its request and its reply, both converted to plain chat."""
    steps = (step for step in run.steps if step.exchange)
    for step, (request, reply) in zip(steps, run.exchanges(), strict=True):
        assert step.exchange
        (message,) = as_chat(CHAT, {"messages": [{"role": "assistant"} | reply]})["messages"]
        yield step, as_chat_with_rules(step.exchange.path, request), message


def prompt_of(run: Trajectory) -> Prompt:
    """Return the static prompt of a run. One with no recording raises `UnrepresentableError`."""
    steps = list(recorded_steps(run))
    if not steps:
        raise UnrepresentableError("not_recorded")
    _, first_request, _ = steps[0]
    replies = [(step, reply["content"]) for step, _, reply in steps]
    return Prompt.from_chat(
        first_request,
        run.framing or Framing(messages=count_leading_system(first_request["messages"])),
        dialect=run.origin.dialect or "tools",
        specs=run.tools,
        inputs=_input_style(replies, run.origin.dialect),
    )


def recorded_rows(run: Trajectory, view: StudentView) -> list[tuple[Json, Match | None]]:
    """Return the training rows of a recorded run, each with the call type of its requests."""
    dialect = get_dialect(run.origin.dialect or "tools")
    rows: list[tuple[Json, Match | None]] = []
    for step, chat, reply in recorded_steps(run):
        if step.malformed or step.masked or step.invented_observation:
            continue
        match = view.match(chat)
        if view.absorbs and not match:
            raise UnrepresentableError(UNKNOWN_CALL_TYPE)
        request = view.request(chat, match)
        messages = [_as_context(message) for message in request["messages"]]
        thoughts = ["" for message in messages if "weight" in message]
        if not rows:
            _train_on_history(messages, run, step)
        elif _continues(request, rows[-1][0]):
            previous, _ = rows.pop()
            messages[: len(previous["messages"])] = previous["messages"]
            thoughts[: len(previous["thoughts"])] = previous["thoughts"]
        if step.reasoning:
            reply["content"] = reply["content"].rpartition("</think>")[2].lstrip()
        reply = with_numbered_calls([*request["messages"], reply])[-1]
        thought = dialect.written_thought(step.thought)
        if match and match.prompt.terse:
            (reply,) = to_terse([reply], client_of(match.prompt, chat["tools"]))
            (thought,) = terse_thoughts([reply])
        messages.append(escape(reply) | {"weight": 1})
        thoughts.append(escape(thought))
        rows.append((request | {"messages": messages, "thoughts": thoughts}, match))
    if not rows:
        raise UnrepresentableError("no_target")
    return rows


def _input_style(replies: list[tuple[Step, str]], dialect: str | None) -> str:
    """Return how replies write a tool's input: as `text`, an `object` or a structured `blob`."""
    if any(text and "action_input" in text for _, text in replies):
        return "blob"
    if dialect != "react":
        return "object"
    for step, text in replies:
        if step.calls and any(f'"{name}"' not in text for name in step.calls[0].arguments):
            return "text"
    return "object"


def _as_context(message: Json) -> Json:
    """Return a message of the history, marked so that the student is not trained on it."""
    if message["role"] == "assistant":
        return message | {"weight": 0}
    return message


def _train_on_history(messages: list[Json], run: Trajectory, first: Step) -> None:
    """Give weight 1 to the replies before `first` that were not recorded by themselves.

    A log may hold only a run's last request. The replies in its history are still the model's own.
    """
    earlier_steps = list(takewhile(lambda step: step is not first, run.steps))
    replies = [message for message in messages if "weight" in message]
    for step, reply in zip(reversed(earlier_steps), reversed(replies), strict=False):
        reply["weight"] = int(not (step.exchange or step.masked or step.malformed))


def _continues(request: Json, row: Json) -> bool:
    """Return whether a request starts with all the messages of a row, and has the same tools."""
    if request.get("tools") != row.get("tools"):
        return False
    history = [_comparable(message) for message in row["messages"]]
    return [_comparable(message) for message in request["messages"][: len(history)]] == history


def _comparable(message: Json) -> Json:
    """Return a message as a chat template sees it. A client may respace a call's arguments."""
    calls = []
    for call in message.get("tool_calls", ()):
        function = call["function"]
        with suppress(ValueError, RecursionError):
            function = function | {"arguments": dump(loads(function["arguments"]))}
        calls.append(call | {"function": function})
    return without_weight(message) | {"tool_calls": calls}


def without_weight(message: Json) -> Json:
    """Return a copy of a row's message without its training weight."""
    return {key: value for key, value in message.items() if key != "weight"}
