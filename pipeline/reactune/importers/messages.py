"""Reads chat messages back into turns: the inverse of `dialects.conversation`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from reactune.dialects import DIALECTS, Dialect
from reactune.dialects.base import Tools, message_text
from reactune.trajectory import Json, Outcome, Step, UserTurn

_OBSERVATION = re.compile(r"\s*Observation ?\d*[:：] ?")
_REWARD = re.compile(r"Episode finished, reward = (\S+)\s*$")
_SIGNS = {
    "json": re.compile(r"[\"“']tool_names[\"”']\s*[:：]"),
    "react": re.compile(r"^\W{0,4}(Action Input|Final Answer)\W{0,2}[:：]|\"action_input\"", re.M),
    "bracket": re.compile(r"^\W{0,4}Action ?\d*\W{0,2}[:：]\W{0,4}[\w .-]{1,128}\[", re.M),
}


class BadRecordError(Exception):
    """One record of a log cannot be read."""


@dataclass
class Transcript:
    dialect: Dialect
    instructions: str = ""
    turns: list[UserTurn | Step] = field(default_factory=list)
    outcome: Outcome = "unverified"


def detect_dialect(messages: Sequence[Json]) -> Dialect:
    """The dialect of the assistant's messages. Plain chat counts as `tools` without a call."""
    said = [message for message in messages if message.get("role") == "assistant"]
    if not any(message.get("tool_calls") or message.get("function_call") for message in said):
        votes = {
            name: sum(bool(sign.search(message_text(message))) for message in said)
            for name, sign in _SIGNS.items()
        }
        if any(votes.values()):
            return DIALECTS[max(votes, key=votes.__getitem__)]
    return DIALECTS["tools"]


def read_messages(
    messages: Sequence[Json],
    dialect: Dialect,
    tools: Tools,
    parse: Callable[[Json], Step] | None = None,
) -> Transcript:
    """`parse` reads a reply where the dialect alone would not."""
    transcript = Transcript(dialect)
    turns = transcript.turns
    for message in messages:
        role, text = message.get("role"), message_text(message)
        last = turns[-1] if turns and isinstance(turns[-1], Step) else None
        waiting = [call for call in last.calls if call.observation is None] if last else []
        if role in ("system", "developer"):
            transcript.instructions = "\n\n".join(filter(None, [transcript.instructions, text]))
        elif role == "assistant":
            turns.append(parse(message) if parse else _step(message, dialect, tools))
        elif role not in ("user", "tool", "function"):
            raise BadRecordError(f"a message has the unknown role {role!r}")
        elif last and (reward := _REWARD.match(_result(text))):
            transcript.outcome = outcome_of(reward[1])
        elif waiting and (role != "user" or not dialect.native):
            # Call ids are matched within their own step, since logs reuse them.
            named = [call for call in waiting if call.id == message.get("tool_call_id")]
            call = (named or waiting)[0]
            call.observation = _result(text) if dialect.stop else text
            call.failed = call.observation.startswith("Error:")
        elif last and last.malformed:
            last.malformed.feedback = "\n".join(filter(None, [last.malformed.feedback, text]))
        elif role != "user":
            raise BadRecordError("a tool's result follows no call")
        elif not (last and dialect.stop and _OBSERVATION.match(text)):
            # What a harness observes after the answer is its verdict, not something a user said.
            turns.append(UserTurn(text=text))
    return transcript


def outcome_of(label: object) -> Outcome:
    word = str(label).strip().lower()
    if word in ("true", "1", "1.0", "success"):
        return "success"
    failed = word in ("false", "failure") or re.fullmatch(r"-[\d.]+|0(\.\d+)?", word)
    return "failure" if failed else "unverified"


def _result(text: str) -> str:
    label = _OBSERVATION.match(text)
    return text[label.end() :] if label else text


def _step(message: Json, dialect: Dialect, tools: Tools) -> Step:
    if message.get("function_call"):
        message = message | {"tool_calls": [message["function_call"]]}
    step = dialect.parse(message, tools)
    if message.get("weight") == 0:
        step.masked = "weight_zero"
    return step
