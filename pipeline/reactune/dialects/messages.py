"""Reads chat messages back into turns: the inverse of `dialects.conversation`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from reactune.core.json_values import as_text
from reactune.core.trajectory import Malformed, Outcome, Step, UserTurn, breaks_schema
from reactune.core.words import normalized
from reactune.dialects import DIALECTS, Dialect
from reactune.dialects.base import Tools, message_text
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.requests import MAX_CALLS

MAX_MESSAGES = 2000
"""In a request or a run. Each step is compared with those before it."""
TOO_MANY_MESSAGES = f"the run has more than {MAX_MESSAGES:,} messages"
TOO_MANY_CALLS = f"a reply makes more than {MAX_CALLS} calls"

_OBSERVATION = re.compile(r"\s*Observation ?\d*[:：] ?")
_VERDICT = re.compile(r"(?:Episode finished, reward =|Answer is(?= (?:IN)?CORRECT)) (\S+)\s*$")
_SUCCESS = re.compile(
    r"true|1([.,]0+)?(e\+?0+)?|success(ful)?|succeeded|pass(ed)?|correct|y(es)?|ok|成功|正确|是"
)
_FAILURE = re.compile(
    r"false|-[\d.,]+|0([.,]\d+)?(e\+?0+)?|fail(ure|ed)?|incorrect|wrong|no?|halted|失败|错误|否"
)
ERROR = re.compile(
    r"[\s\W]{0,8}(?:Call id: \S+\s+)?(?:(?:(?:an )?(?:unexpected )?error|exception|traceback"
    r"|failed)\b|[\w.]{1,128}(?:Error|Exception)[:(]|错误|异常|出错|\w{0,4}失败)"
    r"(?!(?:[\"']|[码数]|信息)[\"']?\s*[:：]\s*(?:null|none|false|0\b|\"\"|\[\]|\{\}|无))"
    r"|\s*\{\s*[\"'](?:status[\"']\s*:\s*[\"'](?:error|fail)|(?:success|ok)[\"']\s*:\s*false)",
    re.IGNORECASE,
)
REJECTION = re.compile(
    r"(?:Observation ?\d*[:：]\s*)?(?:Invalid Format|Invalid or incomplete response|"
    r"Could not parse|Parsing LLM output|(?:Error:\s*)?[^\n]{0,128} is not a valid tool|"
    r"Error:\s*(?:Error while parsing|Unknown tool)|Invalid action)",
    re.IGNORECASE,
)
"""What frameworks send back in place of a result when they could not use a reply."""
FINISHING_TOOLS = ("final_answer", "final_result", "TaskCompleteTool")
_HINTS = {
    "json": ("tool_names",),
    "react": ("Action Input", "Final Answer", "action_input"),
    "bracket": ("Action",),
}
_SIGNS = {
    "json": re.compile(r"[\"“']tool_names[\"”']\s*[:：]"),
    "react": re.compile(r"^\W{0,4}(Action Input|Final Answer)\W{0,2}[:：]|\"action_input\"", re.M),
    "bracket": re.compile(r"^\W{0,4}Action ?\d*\W{0,2}[:：]\W{0,4}[\w .-]{1,128}\[", re.M),
}


class BadRecordError(Exception):
    """One record of a log cannot be read."""


UNREADABLE = (BadRecordError, LookupError, TypeError, ValueError, AttributeError, RecursionError)
"""What reading a record raises, above all when a field is missing or of another type."""


def cause_of(error: Exception) -> str:
    known = isinstance(error, BadRecordError)
    return str(error) if known else f"the record is not as its form has it ({error!r})"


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
        texts = [message_text(message) for message in said]
        whole = "\n".join(texts)
        votes = {
            name: sum(bool(sign.search(text)) for text in texts)
            for name, sign in _SIGNS.items()
            if any(map(whole.__contains__, _HINTS[name]))
        }
        if any(votes.values()) and "<tool_call>" not in whole:
            return DIALECTS[max(votes, key=votes.__getitem__)]
    return DIALECTS["tools"]


def read_messages(
    messages: Sequence[Json],
    dialect: Dialect,
    tools: Tools,
    parse: Callable[[Json], Step] | None = None,
    *,
    lenient: bool = False,
) -> Transcript:
    """`parse` reads a reply where the dialect alone would not.

    `lenient` keeps a call that does not fit `tools` as the call that it was, for curation to judge.
    """
    if len(messages) > MAX_MESSAGES:
        raise BadRecordError(TOO_MANY_MESSAGES)
    transcript = Transcript(dialect)
    turns = transcript.turns
    finished = False
    for message in messages:
        role, text = message.get("role"), message_text(message)
        last = turns[-1] if turns and isinstance(turns[-1], Step) else None
        waiting = [call for call in last.calls if call.observation is None] if last else []
        if role in ("system", "developer"):
            transcript.instructions = "\n\n".join(filter(None, [transcript.instructions, text]))
        elif role == "assistant":
            turns.append(
                step := parse(message) if parse else _step(message, dialect, tools, lenient)
            )
            finished = bool(message.get("tool_calls"))
            if len(step.calls) > MAX_CALLS:
                raise BadRecordError(TOO_MANY_CALLS)
        elif role not in ("user", "tool", "function"):
            raise BadRecordError(f"a message has the unknown role {role!r}")
        elif last and message is messages[-1] and (verdict := _VERDICT.match(_result(text))):
            transcript.outcome = outcome_of(verdict[1])
        elif waiting and (role != "user" or not dialect.native):
            # Call ids are matched within their own step, since logs reuse them.
            named = [call for call in waiting if call.id == message.get("tool_call_id")]
            call = (named or waiting)[0]
            call.observation = _result(text) if dialect.stop else text
            call.failed = bool(message.get("is_error")) or is_error(call.observation)
        elif last and last.malformed:
            last.malformed.feedback = "\n".join(filter(None, [last.malformed.feedback, text]))
        elif role != "user":
            if not (last and last.answer):
                raise BadRecordError("a tool's result follows no call")
            if not finished:  # The reply held a call, in words that are not one.
                detail = "A result followed a reply that held no call."
                fault = Malformed(cause="no_action", detail=detail, text=last.answer, feedback=text)
                turns[-1] = Step(malformed=fault)
        elif not (last and dialect.stop and _OBSERVATION.match(text)):
            # What a harness observes after the answer is its verdict, not something a user said.
            turns.append(UserTurn(text=text))
    return transcript


def outcome_of(label: object) -> Outcome:
    word = normalized("NFKC", str(label)).strip().lower()
    if _SUCCESS.fullmatch(word):
        return "success"
    return "failure" if _FAILURE.fullmatch(word) else "unverified"


def is_error(observation: str) -> bool:
    return bool(ERROR.match(observation) or REJECTION.match(observation))


def finishing(step: Step) -> Step:
    """Some frameworks answer through a tool, which is then no call."""
    if len(step.calls) == 1 and step.calls[0].tool in FINISHING_TOOLS:
        arguments = step.calls.pop().arguments
        step.answer = as_text(next(iter(arguments.values())) if len(arguments) == 1 else arguments)
    return step


def _result(text: str) -> str:
    label = _OBSERVATION.match(text)
    return text[label.end() :] if label else text


def _step(message: Json, dialect: Dialect, tools: Tools, lenient: bool) -> Step:
    if message.get("function_call"):
        message = message | {"tool_calls": [message["function_call"]]}
    step = dialect.parse(message, None if lenient and dialect.native else tools)
    if lenient:
        step = finishing(dialect.parse(message, None) if tools and breaks_schema(step) else step)
    if message.get("weight") == 0:
        step.masked = "weight_zero"
    return step
