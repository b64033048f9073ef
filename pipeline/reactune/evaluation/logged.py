"""Asks a model for a step of a logged run, and compares its reply with the log's."""

import re
from collections.abc import Sequence
from typing import Any

from reactune.agent.checkers import tokens
from reactune.agent.loop import Agent
from reactune.core.json_values import dump, fingerprint
from reactune.core.trajectory import Call, Step, Trajectory, UserTurn
from reactune.prompts.clients import client_of
from reactune.prompts.recorded import prompt_of, recorded_steps, student_request
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.replies import Reply

_OPERATOR = re.compile(r"[+*/<>=%^|]|!=| - ")


def request_after(
    agent: Agent, logged: Trajectory, history: Sequence[UserTurn | Step], recorded: bool
) -> Json:
    """A recorded run's request is sent as the gateway would send it."""
    if not recorded:
        return agent.request(logged.instructions, logged.tools, history)
    chat = next(c for step, c, _ in recorded_steps(logged) if step is logged.turns[len(history)])
    absorbed = None if agent.send_prompt else prompt_of(logged)
    request = student_request(chat, absorbed) or student_request(chat, None) or {}
    stop = next(logged.exchanges())[0].get("stop")
    limits = {"max_tokens": agent.settings.max_tokens} | ({"stop": stop} if stop else {})
    return request | limits | agent.sampling


def parse_reply(agent: Agent, logged: Trajectory, reply: Reply, recorded: bool) -> Step:
    cut_off = reply.cut_off
    if recorded:
        step = client_of(prompt_of(logged)).parse(reply.message, cut_off)
    else:
        step = agent.dialect.parse(reply.message, logged.tools, cut_off=cut_off)
    step.by, step.usage = "student", reply.usage
    return step


def difference(step: Step, other: Step) -> str | None:
    """How `step` differs from `other`, if it does: format, tool, arguments or answer."""
    if step.malformed:
        return "format"
    wanted = other.calls[: max(len(step.calls), 1)]  # A text dialect says one call at a time.
    if [call.tool for call in step.calls] != [call.tool for call in wanted]:
        return "tool"
    if [*map(call_key, step.calls)] != [*map(call_key, wanted)]:
        return "arguments"
    return None if normal(step.answer) == normal(other.answer) else "answer"


def call_key(call: Call) -> str:
    operators = _OPERATOR.findall(dump(dict(sorted(call.arguments.items()))))
    return fingerprint([call.tool, normal(call.arguments), operators])


def normal(value: Any) -> Any:
    """Text by the rules of the `exact` checker."""
    if isinstance(value, dict):
        return {key: normal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [normal(item) for item in value]
    return tokens(value) if isinstance(value, str) else value
