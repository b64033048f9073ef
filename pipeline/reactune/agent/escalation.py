"""Decides whether a student's step may reach the client. Each reason is an escalation's name."""

import json
import re
import uuid
from collections.abc import Sequence
from itertools import takewhile

from reactune.agent.checkers import tokens
from reactune.core.json_values import dump
from reactune.core.trajectory import Call, Step, UserTurn, breaks_schema
from reactune.dialects.base import message_text
from reactune.dialects.messages import is_error
from reactune.prompts.clients import Client, shows_short_answer
from reactune.prompts.prompt import Prompt
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.model.control_tokens import unescape
from reactune_serve.protocols.replies import Reply

_EMPTY = re.compile(
    r"\W*(?:(?:none|null|nil|n/a)\W*$|$"
    r"|no (?:\w+ ){0,3}(?:results?|match|rows?|records?|data)\b"
    r"|(?:not|nothing) found|could not find|未找到|没有找到|无结果|暂无|查无)",
    re.IGNORECASE,
)
_EMPTY_FIELD = re.compile(r'\{\s*"\w+":\s*(?:\[\s*\]|\{\s*\}|null|"")\s*\}$')
_ACTION = re.compile(r"Action|Final Answer|tool_names|<tool_call>")
_CLASSIC_CALL = re.compile(r"^[ \t]*Action:([^\n]*+)\s*\nAction Input:(.*)", re.M | re.S)


def setback(turns: Sequence[UserTurn | Step], settings: GatewaySettings) -> str | None:
    """A small model rarely recovers by itself, so the step after a setback is the teacher's."""
    last = turns[-1] if turns else None
    if not isinstance(last, Step):
        return None
    results = [call.observation.strip() for call in last.calls if call.observation is not None]
    if last.malformed or any(call.failed for call in last.calls) or any(map(is_error, results)):
        return "after_tool_error"
    users_pattern = settings.escalate_after
    if users_pattern and any(re.search(users_pattern, result) for result in results):
        return "after_tool_error"
    if any(_EMPTY.match(result[:200]) or _EMPTY_FIELD.match(result) for result in results):
        return "after_empty_result"
    return None


def fault(
    reply: Reply,
    client: Client,
    prompt: Prompt,
    turns: Sequence[UserTurn | Step],
    settings: GatewaySettings,
) -> str | None:
    step = client.parse(unescape(reply.message), reply.cut_off)
    cut_off = reply.cut_off
    if not step.malformed and (cut_off or not _plainly_written(reply, step, prompt)):
        return "does_not_parse"
    step.confidence = confidence(reply.logprobs)
    return step_fault(step, turns, settings)


def step_fault(
    step: Step, turns: Sequence[UserTurn | Step], settings: GatewaySettings
) -> str | None:
    if step.malformed or step.invented_observation:
        return "breaks_schema" if breaks_schema(step) else "does_not_parse"
    made = [_key(call) for call in _calls_of_this_turn(turns)]
    wanted = [_key(call) for call in step.calls]
    if len(set(wanted)) < len(wanted) or set(made) & set(wanted):
        return "repeats_itself"
    if any(call.tool in settings.risky_tools for call in step.calls):
        return "risky_tool"
    return "low_confidence" if unsure(step, settings.min_logprob) else None


def is_stuck(step: Step, turns: Sequence[UserTurn | Step]) -> bool:
    """Whether it makes a call again that has failed since the user's last turn."""
    return bool(failed_calls(turns) & {*map(_key, step.calls)})


def failed_calls(turns: Sequence[UserTurn | Step]) -> set[str]:
    return {_key(call) for call in _calls_of_this_turn(turns) if call.failed}


def unsure(step: Step, min_logprob: float | None) -> bool:
    return min_logprob is not None and (step.confidence or 0) < min_logprob


def for_client(reply: Reply, client: Client) -> Json:
    """Without `tools` in its request, a server leaves native calls as text for us to parse."""
    message = unescape(reply.message)
    plain = {"role": "assistant", "content": message_text(message)}
    if not client.dialect.native:
        return plain
    step = client.dialect.parse(message, None)
    if not step.calls:
        return plain | ({"tool_calls": message["tool_calls"]} if message.get("tool_calls") else {})
    for call in step.calls:
        call.id = f"call_{uuid.uuid4().hex[:24]}"
    return client.dialect.render(step, None) | {"content": step.thought or None}


def meaning(step: Step) -> object:
    """Equal for steps that make the same calls, or give the same words as their answer."""
    return sorted(map(_key, step.calls)), step.answer and tokens(step.answer)


def _calls_of_this_turn(turns: Sequence[UserTurn | Step]) -> list[Call]:
    this_turn = takewhile(lambda turn: isinstance(turn, Step), reversed(turns))
    return [call for turn in this_turn if isinstance(turn, Step) for call in turn.calls]


def _key(call: Call) -> str:
    return json.dumps([call.tool, call.arguments], sort_keys=True)


def confidence(logprobs: Sequence[tuple[str, float]]) -> float | None:
    """A thought can be worded in many ways, so only the tokens from the action on count."""
    action = _ACTION.search("".join(token for token, _ in logprobs))
    at, scores = 0, []
    for token, score in logprobs:
        at += len(token)
        if not action or at > action.start():
            scores.append(score)
    return round(min(scores), 4) if scores else None


def _plainly_written(reply: Reply, step: Step, prompt: Prompt) -> bool:
    """Our parsers forgive much that a client's does not."""
    text = message_text(reply.message).strip()
    if prompt.dialect == "json":
        return _is_json(text.removeprefix("```json").strip("`"))
    if prompt.dialect != "react":
        return True
    if prompt.inputs == "blob":
        blob = text.partition("```")[2].rpartition("```")[0].removeprefix("json")
        return _is_json(blob or text[text.find("{") :])
    call = _CLASSIC_CALL.search(text)
    if step.answer is not None:
        return (
            "Answer:" if shows_short_answer(prompt.text()) else "Final Answer:"
        ) in text and not call
    if not call or call[1].strip() != step.calls[0].tool or "Final Answer:" in text:
        return False
    given = call[2].strip()  # The tool gets this as it stands, with any stray line after it.
    values = step.calls[0].arguments.values()
    return _is_json(given) or not values or given.strip('"') in (*values, *map(dump, values))


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True
