"""Asks a model for a step of a logged run, and compares its reply with the logged step."""

import re
from collections.abc import Sequence
from typing import Any

from reactune.agent.checkers import tokens
from reactune.agent.grounding.checking import grounding_for
from reactune.agent.grounding.reader import StudentReader
from reactune.agent.loop import Agent
from reactune.core.json_values import dump, fingerprint
from reactune.core.trajectory import Call, Step, Trajectory, UserTurn
from reactune.dialects.messages import finishing_call_to_answer
from reactune.llm.client import Endpoint
from reactune.prompts.clients import client_of
from reactune.prompts.recorded import prompt_of, recorded_steps
from reactune.prompts.student_view import StudentView
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.usage import total_usage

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
    chat = _recorded_chat(logged, history)
    view = agent.view or _UNTUNED_VIEW
    request = view.request(chat, view.match(chat))
    limits: Json = {"max_tokens": agent.settings.max_tokens}
    first_request, _ = next(logged.exchanges())
    if stop := first_request.get("stop"):
        limits["stop"] = stop
    return request | limits | agent.sampling


async def ask_for_step(
    agent: Agent,
    endpoint: Endpoint,
    logged: Trajectory,
    history: Sequence[UserTurn | Step],
    recorded: bool,
) -> Step:
    """Return the model's step after `history`. A `recorded` run is read as its client would."""
    request = build_request(agent, logged, history, recorded)
    replies: list[Reply] = []

    async def ask(request: Json) -> Reply:
        replies.append(await endpoint.complete(request))
        return replies[-1]

    if recorded:
        reader = _recorded_reader(agent, logged, history)
    else:
        reader = agent.reader(logged.instructions, logged.tools, history)
    step = reader.read_grounded(await reader.grounded(request, await ask(request), ask))
    if recorded:
        step = finishing_call_to_answer(step)
    step.by = "student"
    step.usage = total_usage(reply.usage for reply in replies)
    return step


def _recorded_chat(logged: Trajectory, history: Sequence[UserTurn | Step]) -> Json:
    next_step = logged.turns[len(history)]
    return next(chat for step, chat, _ in recorded_steps(logged) if step is next_step)


def _recorded_reader(
    agent: Agent, logged: Trajectory, history: Sequence[UserTurn | Step]
) -> StudentReader:
    client = client_of(prompt_of(logged))
    match = (agent.view or _UNTUNED_VIEW).match(_recorded_chat(logged, history))
    if not match:
        return StudentReader(client)
    grounding = None
    if agent.grounding.get(match.prompt.name):  # Only then is the history worth reading.
        grounding = grounding_for(agent.grounding, match, client.history(match.messages))
    return StudentReader(client, match.prompt.terse, grounding, agent.call_syntax)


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
