"""Asks a model for a step of a logged run, and compares its reply with the logged step."""

import re
from collections.abc import Sequence
from typing import Any

from reactune.agent.checkers import tokens
from reactune.agent.loop import Agent
from reactune.core.json_values import dump, fingerprint
from reactune.core.trajectory import Call, Step, Trajectory, UserTurn
from reactune.prompts.clients import client_of
from reactune.prompts.recorded import prompt_of, recorded_steps
from reactune.prompts.student_view import StudentView
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.replies import Reply

_UNTUNED_VIEW = StudentView((), absorbs=False)
_OPERATOR = re.compile(r"[+*/<>=%^|]|!=| - ")


def build_request(
    agent: Agent, logged: Trajectory, history: Sequence[UserTurn | Step], recorded: bool
) -> Json:
    """Return the request for the step that follows `history`.

    For a `recorded` run, that is the recorded request as the gateway would send it to a student.
    """
    if not recorded:
        return agent.request(logged.instructions, logged.tools, history)
    next_step = logged.turns[len(history)]
    chat = next(chat for step, chat, _ in recorded_steps(logged) if step is next_step)
    view = agent.view or _UNTUNED_VIEW
    request = view.request(chat, view.match(chat))
    limits: Json = {"max_tokens": agent.settings.max_tokens}
    first_request, _ = next(logged.exchanges())
    if stop := first_request.get("stop"):
        limits["stop"] = stop
    return request | limits | agent.sampling


def parse_reply(agent: Agent, logged: Trajectory, reply: Reply, recorded: bool) -> Step:
    """Parse the model's reply into a step. A `recorded` run is parsed as its client would do it."""
    if recorded:
        step = client_of(prompt_of(logged)).parse(reply.message, reply.cut_off)
    else:
        step = agent.dialect.parse(reply.message, logged.tools, cut_off=reply.cut_off)
    step.by = "student"
    step.usage = reply.usage
    return step


def find_difference(step: Step, expected: Step) -> str | None:
    """Return how `step` differs from `expected`: format, tool, arguments, answer, or None."""
    if step.malformed:
        return "format"
    # A text dialect makes one call at a time, so the step need only match the first calls.
    expected_calls = expected.calls[: max(len(step.calls), 1)]
    if [call.tool for call in step.calls] != [call.tool for call in expected_calls]:
        return "tool"
    if [call_key(call) for call in step.calls] != [call_key(call) for call in expected_calls]:
        return "arguments"
    if normalise(step.answer) != normalise(expected.answer):
        return "answer"
    return None


def call_key(call: Call) -> str:
    """Return a key that is equal for calls with the same tool and the same normalised arguments.

    Normalising drops operators, so they are added again: `1 + 2` must differ from `1 * 2`.
    """
    arguments = dump(dict(sorted(call.arguments.items())))
    return fingerprint([call.tool, normalise(call.arguments), _OPERATOR.findall(arguments)])


def normalise(value: Any) -> Any:
    """Replace each text in a JSON value with its tokens, as the `exact` checker compares them."""
    if isinstance(value, dict):
        return {key: normalise(item) for key, item in value.items()}
    if isinstance(value, list):
        return [normalise(item) for item in value]
    if isinstance(value, str):
        return tokens(value)
    return value
