"""Decides whether a student's step may reach the client, or the teacher must write it.

`reason_before_reply` applies before the student is asked, and `reason_after_reply` after it has
replied. Each returns the reason code of the escalation, or None if there is no reason to escalate.
"""

import json
import math
import re
import uuid
from collections.abc import Sequence
from itertools import takewhile

from reactune.agent.checkers import tokens
from reactune.core.json_values import dump
from reactune.core.trajectory import Call, Step, UserTurn, breaks_schema
from reactune.dialects.base import message_text
from reactune.dialects.messages import is_error
from reactune.dialects.terse import action_start
from reactune.prompts.clients import Client, shows_short_answer
from reactune.prompts.prompt import Prompt
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.model.control_tokens import unescape
from reactune_serve.protocols.replies import Reply

_NOTHING_FOUND = re.compile(
    r"\W*(?:(?:none|null|nil|n/a)\W*$|$"
    r"|no (?:\w+ ){0,3}(?:results?|match|rows?|records?|data)\b"
    r"|(?:not|nothing) found|could not find|未找到|没有找到|无结果|暂无|查无)",
    re.IGNORECASE,
)
_NOTHING_FOUND_CHARS = 200  # Only the start of a result is matched.
_ONE_EMPTY_FIELD = re.compile(r'\{\s*"\w+":\s*(?:\[\s*\]|\{\s*\}|null|"")\s*\}$')
_ACTION_START = re.compile(r"Action|Final Answer|tool_names|<tool_call>")
_CLASSIC_CALL = re.compile(
    r"^[ \t]*Action:(?P<tool>[^\n]*+)\s*\nAction Input:(?P<input>.*)", re.MULTILINE | re.DOTALL
)
_CALL_ID_DIGITS = 24


def reason_before_reply(turns: Sequence[UserTurn | Step], settings: GatewaySettings) -> str | None:
    """Return a reason to escalate if the last step failed or found nothing.

    A small model rarely recovers by itself, so the teacher writes the next step.
    """
    if not turns:
        return None
    last = turns[-1]
    if not isinstance(last, Step):
        return None
    results = [call.observation.strip() for call in last.calls if call.observation is not None]
    if last.malformed or any(call.failed for call in last.calls) or any(map(is_error, results)):
        return "after_tool_error"
    pattern = settings.escalate_after
    if pattern and any(re.search(pattern, result) for result in results):
        return "after_tool_error"
    if any(map(is_empty_result, results)):
        return "after_empty_result"
    return None


def reason_after_reply(
    reply: Reply,
    client: Client,
    prompt: Prompt,
    turns: Sequence[UserTurn | Step],
    settings: GatewaySettings,
    step_confidence: float | None,
) -> str | None:
    """Return a reason to escalate if the student's reply must not reach the client."""
    step = client.parse(unescape(reply.message), reply.cut_off)
    if not step.malformed and (reply.cut_off or not _client_can_parse(reply, step, prompt)):
        return "does_not_parse"
    step.confidence = step_confidence
    return reason_for_step(step, turns, settings)


def reason_for_step(
    step: Step, turns: Sequence[UserTurn | Step], settings: GatewaySettings
) -> str | None:
    """Return a reason to escalate if a parsed step is malformed, repeated, risky or unsure."""
    if step.malformed or step.invented_observation:
        if breaks_schema(step):
            return "breaks_schema"
        return "does_not_parse"
    earlier_calls = {_call_key(call) for call in _calls_since_user_turn(turns)}
    new_calls = {_call_key(call) for call in step.calls}
    if len(new_calls) < len(step.calls) or earlier_calls & new_calls:
        return "repeats_itself"
    if any(call.tool in settings.risky_tools for call in step.calls):
        return "risky_tool"
    return reason_for_doubt(step, settings)


def is_stuck(step: Step, turns: Sequence[UserTurn | Step]) -> bool:
    """Return whether `step` repeats a call that has failed since the user's last turn."""
    return bool(failed_calls(turns) & {_call_key(call) for call in step.calls})


def failed_calls(turns: Sequence[UserTurn | Step]) -> set[str]:
    """Return a key for each call that failed since the user's last turn. Equal calls share one."""
    return {_call_key(call) for call in _calls_since_user_turn(turns) if call.failed}


def reason_for_doubt(step: Step, settings: GatewaySettings) -> str | None:
    """Return a reason to escalate if the step's confidence is too low."""
    return doubt_about(step.confidence, [call.tool for call in step.calls], settings)


def doubt_about(
    step_confidence: float | None, tools: Sequence[str], settings: GatewaySettings
) -> str | None:
    """Do what `reason_for_doubt` does, for a step that calls `tools`. None counts as 0.

    A wrong write costs more than a wrong read, so it has a stricter threshold.
    """
    step_confidence = step_confidence or 0
    threshold = -math.inf if settings.min_logprob is None else settings.min_logprob
    if step_confidence < threshold:
        return "low_confidence"
    write_threshold = settings.min_write_logprob
    if write_threshold is None:
        write_threshold = threshold / 2
    writes = any(tool in settings.write_tools for tool in tools)
    if writes and step_confidence < write_threshold:
        return "unsure_write"
    return None


def confidence(logprobs: Sequence[tuple[str, float]], *, terse: bool = False) -> float | None:
    """Return the lowest log probability among a reply's tokens, or None if it has none.

    A thought can be worded in many ways, so only the tokens from the action onwards count.
    """
    start = action_offset("".join(token for token, _ in logprobs), terse=terse)
    token_end = 0
    scores = []
    for token, score in logprobs:
        token_end += len(token)
        if not start or token_end > start:
            scores.append(score)
    if not scores:
        return None
    return round(min(scores), 4)


def action_offset(text: str, *, terse: bool) -> int:
    """Return where the calls or the answer of a reply start, or 0 if it has no mark of that."""
    if terse:
        return action_start(text)
    action = _ACTION_START.search(text)
    return action.start() if action else 0


def to_client_message(reply: Reply, client: Client) -> Json:
    """Return the student's reply as the message that the client expects.

    An engine that was sent no `tools` leaves native calls in the text, so they are parsed here.
    """
    message = unescape(reply.message)
    text_message: Json = {"role": "assistant", "content": message_text(message)}
    if not client.dialect.native:
        return text_message
    step = client.dialect.parse(message, client.tools or None)
    if step.malformed:  # Where a wrong call is not escalated, the client still gets it as a call.
        step = client.dialect.parse(message, None)
    if not step.calls:
        if message.get("tool_calls"):
            text_message["tool_calls"] = message["tool_calls"]
        return text_message
    for call in step.calls:
        call.id = f"call_{uuid.uuid4().hex[:_CALL_ID_DIGITS]}"
    return client.dialect.render(step, None) | {"content": step.thought or None}


def comparison_key(step: Step) -> object:
    """Return a value that is equal for steps with the same calls and the same answer words."""
    calls = sorted(map(_call_key, step.calls))
    if not step.answer:
        return calls, step.answer
    return calls, tokens(step.answer)


def is_empty_result(result: str) -> bool:
    """Return whether a tool's result is empty, or says that nothing was found."""
    start = result[:_NOTHING_FOUND_CHARS]
    return bool(_NOTHING_FOUND.match(start) or _ONE_EMPTY_FIELD.match(result))


def _calls_since_user_turn(turns: Sequence[UserTurn | Step]) -> list[Call]:
    steps = takewhile(lambda turn: isinstance(turn, Step), reversed(turns))
    return [call for step in steps if isinstance(step, Step) for call in step.calls]


def _call_key(call: Call) -> str:
    return json.dumps([call.tool, call.arguments], sort_keys=True)


def _client_can_parse(reply: Reply, step: Step, prompt: Prompt) -> bool:
    """Return whether the reply keeps to the format. A client's parser is stricter than ours."""
    text = message_text(reply.message).strip()
    if prompt.dialect == "json":
        return _is_json(text.removeprefix("```json").strip("`"))
    if prompt.dialect != "react":
        return True
    if prompt.inputs == "blob":
        fenced = text.partition("```")[2].rpartition("```")[0].removeprefix("json")
        return _is_json(fenced or text[text.find("{") :])
    if step.answer is not None:
        return _is_strict_answer(text, prompt)
    return _is_strict_call(text, step)


def _is_strict_answer(text: str, prompt: Prompt) -> bool:
    """Return whether ReAct text has the answer label that the prompt shows, and no call."""
    label = "Answer:" if shows_short_answer(prompt.text()) else "Final Answer:"
    return label in text and not _CLASSIC_CALL.search(text)


def _is_strict_call(text: str, step: Step) -> bool:
    """Return whether ReAct text spells out the call that was parsed from it, and no answer."""
    match = _CLASSIC_CALL.search(text)
    if not match or match["tool"].strip() != step.calls[0].tool or "Final Answer:" in text:
        return False
    # The client's tool gets this text as it is, with any stray line after it.
    tool_input = match["input"].strip()
    values = step.calls[0].arguments.values()
    if _is_json(tool_input) or not values:
        return True
    return tool_input.strip('"') in (*values, *map(dump, values))


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True
