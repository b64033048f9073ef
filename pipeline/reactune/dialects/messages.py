"""Reads chat messages back into turns. This is the inverse of `dialects.conversation`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from reactune.core.json_values import as_text
from reactune.core.trajectory import Call, Malformed, Outcome, Step, UserTurn, breaks_schema
from reactune.core.words import normalized
from reactune.dialects import DIALECTS, Dialect
from reactune.dialects.base import Tools, join_lines, message_text
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.plain_chat import MAX_CALLS

MAX_MESSAGES = 2000
"""The most messages in a request or a run. Each step is compared with all the earlier ones."""
TOO_MANY_MESSAGES = f"the run has more than {MAX_MESSAGES:,} messages"
TOO_MANY_CALLS = f"a reply makes more than {MAX_CALLS} calls"
_RESULT_WITHOUT_CALL = "a tool's result follows no call"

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
    r"|\s*(?:HTTP\S*\s+)?[45]\d\d[ :]+(?:bad request|unauthorized|forbidden|not found|conflict"
    r"|method not allowed|unprocessable|too many requests|(?:internal )?server error|client error"
    r"|bad gateway|service unavailable|gateway time-?out)"
    r"|\s*\{\s*[\"'](?:status_?code|status|code)[\"']\s*:\s*[45]\d\d\s*,\s*[\"'](?:error|message|detail)"
    r"|\s*\{\s*[\"'](?:status[\"']\s*:\s*[\"'](?:error|fail)|(?:success|ok)[\"']\s*:\s*false)",
    re.IGNORECASE,
)
"""Matches a tool result that reports an error."""
REJECTION = re.compile(
    r"(?:Observation ?\d*[:：]\s*)?(?:Invalid Format|Invalid or incomplete response|"
    r"Could not parse|Parsing LLM output|(?:Error:\s*)?[^\n]{0,128}(?-i: is not a valid tool)|"
    r"Error:\s*(?:Error while parsing|Unknown tool)|Invalid action)",
    re.IGNORECASE,
)
"""Matches what a framework sends in place of a result when it cannot use a reply."""
FINISHING_TOOLS = ("final_answer", "final_result", "TaskCompleteTool")
"""The tools through which some frameworks give their answer."""

_CALL_TAGS = ("<tool_call>", "<function=", "<invoke name=")

# A dialect's pattern is tried only if one of its keywords occurs, which is faster to check.
_DIALECT_KEYWORDS = {
    "json": ("tool_names",),
    "react": ("Action Input", "Final Answer", "action_input"),
    "bracket": ("Action",),
}
_DIALECT_PATTERNS = {
    "json": re.compile(r"[\"“']tool_names[\"”']\s*[:：]"),
    "react": re.compile(r"^\W{0,4}(Action Input|Final Answer)\W{0,2}[:：]|\"action_input\"", re.M),
    "bracket": re.compile(r"^\W{0,4}Action ?\d*\W{0,2}[:：]\W{0,4}[\w .-]{1,128}\[", re.M),
}


class BadRecordError(Exception):
    """One record of a log cannot be read."""


RECORD_ERRORS = (BadRecordError, LookupError, TypeError, ValueError, AttributeError, RecursionError)
"""The errors that reading a record can raise, mostly for a missing field or a wrong type."""


def describe_error(error: Exception) -> str:
    """Return the message to show for one of the `RECORD_ERRORS`."""
    if isinstance(error, BadRecordError):
        return str(error)
    return f"a field of the record is missing or has the wrong type ({error!r})"


@dataclass
class Transcript:
    """The parts of a run that its chat messages contain."""

    dialect: Dialect
    instructions: str = ""
    turns: list[UserTurn | Step] = field(default_factory=list)
    outcome: Outcome = "unverified"


def has_call_tag(text: str) -> bool:
    """Return whether a text has a tag in which models write their native calls."""
    return any(tag in text for tag in _CALL_TAGS)


def detect_dialect(messages: Sequence[Json]) -> Dialect:
    """Return the dialect that most assistant messages use. Plain chat counts as `tools`."""
    replies = [message for message in messages if message.get("role") == "assistant"]
    if any(reply.get("tool_calls") or reply.get("function_call") for reply in replies):
        return DIALECTS["tools"]
    texts = [message_text(reply) for reply in replies]
    all_text = "\n".join(texts)
    votes = {}
    for name, pattern in _DIALECT_PATTERNS.items():
        if any(keyword in all_text for keyword in _DIALECT_KEYWORDS[name]):
            votes[name] = sum(1 for text in texts if pattern.search(text))
    if not any(votes.values()) or has_call_tag(all_text):
        return DIALECTS["tools"]
    return DIALECTS[max(votes, key=lambda name: votes[name])]


def read_messages(
    messages: Sequence[Json],
    dialect: Dialect,
    tools: Tools,
    parse: Callable[[Json], Step] | None = None,
    *,
    lenient: bool = False,
) -> Transcript:
    """Return the instructions, turns and outcome in a conversation, or raise `BadRecordError`.

    If `parse` is given, it reads each reply in place of the dialect. With `lenient`, a call that
    does not fit `tools` is kept as a call, so that curation can decide about it.
    """
    if len(messages) > MAX_MESSAGES:
        raise BadRecordError(TOO_MANY_MESSAGES)
    builder = _TranscriptBuilder(dialect)
    for message in messages:
        role = message.get("role")
        if role in ("system", "developer"):
            builder.add_instructions(message_text(message))
        elif role == "assistant":
            step = parse(message) if parse else _parse_reply(message, dialect, tools, lenient)
            builder.add_step(step, has_native_calls=bool(message.get("tool_calls")))
        elif role in ("user", "tool", "function"):
            builder.add_input(message, is_last=message is messages[-1])
        else:
            raise BadRecordError(f"a message has the unknown role {role!r}")
    return builder.transcript


def outcome_of(label: object) -> Outcome:
    """Return the outcome that a log's label means, such as `true`, `0.0` or `passed`."""
    word = normalized("NFKC", str(label)).strip().lower()
    if _SUCCESS.fullmatch(word):
        return "success"
    if _FAILURE.fullmatch(word):
        return "failure"
    return "unverified"


def is_verdict(text: str) -> bool:
    """Return whether a text is a test program's verdict on the whole run."""
    return bool(_VERDICT.match(strip_observation_label(text)))


def is_error(observation: str) -> bool:
    """Return whether a result is a tool's error, or a framework's rejection of the reply."""
    return bool(
        ERROR.match(observation) or REJECTION.match(observation) or asks_to_retry(observation)
    )


def asks_to_retry(text: str) -> bool:
    """Return whether a text ends as pydantic-ai's do when it refuses a call or an answer."""
    return text.rstrip().endswith("Fix the errors and try again.")


def rejects_answer(message: Json, dialect: Dialect) -> bool:
    """Return whether the message after an answer says that the program did not accept it.

    In plain chat a person writes that message, and may well start with "Invalid action".
    """
    text = message_text(message)
    if _OBSERVATION.match(text) or asks_to_retry(text):
        return True
    if dialect.native and message["role"] == "user" and not text.startswith("Error:"):
        return False
    return bool(REJECTION.match(text))


def calls_finishing_tool(step: Step) -> bool:
    """Return whether a step only calls one of `FINISHING_TOOLS`."""
    return len(step.calls) == 1 and step.calls[0].tool in FINISHING_TOOLS


def finishing_call_to_answer(step: Step) -> Step:
    """Change a step that only calls one of `FINISHING_TOOLS` into an answer, and return it."""
    if calls_finishing_tool(step):
        arguments = step.calls.pop().arguments
        if len(arguments) == 1:
            (answer,) = arguments.values()
            step.answer = as_text(answer)
        else:
            step.answer = as_text(arguments)
    return step


class _TranscriptBuilder:
    """Builds a transcript one message at a time, and gives each result to its call."""

    def __init__(self, dialect: Dialect) -> None:
        self.transcript = Transcript(dialect)
        self._dialect = dialect
        self._open_step: Step | None = None
        """The last turn, if it is a step."""
        self._had_native_calls = False

    def add_instructions(self, text: str) -> None:
        transcript = self.transcript
        transcript.instructions = join_lines(transcript.instructions, text, separator="\n\n")

    def add_step(self, step: Step, has_native_calls: bool) -> None:
        if len(step.calls) > MAX_CALLS:
            raise BadRecordError(TOO_MANY_CALLS)
        self.transcript.turns.append(step)
        self._open_step = step
        self._had_native_calls = has_native_calls

    def add_input(self, message: Json, is_last: bool) -> None:
        """Add a user or tool message, which is a verdict, a result, feedback or a user's turn."""
        text = message_text(message)
        from_user = message["role"] == "user"
        step = self._open_step
        if step is None:
            if not from_user:
                raise BadRecordError(_RESULT_WITHOUT_CALL)
            self._add_user_turn(text)
            return
        pending_calls = [call for call in step.calls if call.observation is None]
        if is_last and (verdict := _VERDICT.match(strip_observation_label(text))):
            self.transcript.outcome = outcome_of(verdict[1])
        elif pending_calls and not (from_user and self._dialect.native):
            self._add_result(message, text, pending_calls)
        elif step.malformed and (not from_user or self._is_feedback(text, step.malformed)):
            step.malformed.feedback = join_lines(step.malformed.feedback, text)
        elif not from_user:
            self._add_result_without_call(step, text)
        elif not (self._dialect.stop and _OBSERVATION.match(text)):
            # An observation after the answer is the score from a test program, not a user's turn.
            self._add_user_turn(text)

    def _is_feedback(self, text: str, malformed: Malformed) -> bool:
        """Return whether a user message after a malformed reply is the program's, not a person's.

        A text dialect always answers such a reply. With native calls, a person may see an empty or
        cut reply and write on.
        """
        if malformed.feedback is None and not self._dialect.native:
            return True
        return is_error(text) or bool(_OBSERVATION.match(text))

    def _add_user_turn(self, text: str) -> None:
        self.transcript.turns.append(UserTurn(text=text))
        self._open_step = None

    def _add_result(self, message: Json, text: str, pending_calls: list[Call]) -> None:
        # Call ids are matched within their own step, since logs reuse them.
        call_id = message.get("tool_call_id")
        call = next((call for call in pending_calls if call.id == call_id), pending_calls[0])
        if self._dialect.stop:
            text = strip_observation_label(text)
        call.observation = text
        call.failed = bool(message.get("is_error")) or is_error(text)

    def _add_result_without_call(self, step: Step, text: str) -> None:
        if self._had_native_calls and step.answer is not None:
            return  # This is the result of a finishing tool.
        if not step.answer:
            raise BadRecordError(_RESULT_WITHOUT_CALL)
        # What was read as an answer was an attempt at a call, in a wrong format.
        detail = "A result followed a reply that held no call."
        malformed = Malformed(cause="no_action", detail=detail, text=step.answer, feedback=text)
        self._open_step = step.model_copy(
            update={"answer": None, "thought": "", "malformed": malformed}
        )
        self.transcript.turns[-1] = self._open_step


def strip_observation_label(text: str) -> str:
    """Return a result without the `Observation:` label before it, if it has one."""
    label = _OBSERVATION.match(text)
    return text[label.end() :] if label else text


def _parse_reply(message: Json, dialect: Dialect, tools: Tools, lenient: bool) -> Step:
    if message.get("function_call"):
        message = message | {"tool_calls": [message["function_call"]]}
    if lenient:
        step = finishing_call_to_answer(_parse_leniently(message, dialect, tools))
    else:
        step = dialect.parse(message, tools)
    if message.get("weight") == 0:
        step.masked = "weight_zero"
    return step


def _parse_leniently(message: Json, dialect: Dialect, tools: Tools) -> Step:
    """Parse a reply, and accept a call even if it does not fit `tools`."""
    if dialect.native:
        return dialect.parse(message, None)
    # A text dialect needs the schemas, to name the parameter of a plain input.
    step = dialect.parse(message, tools)
    if tools and breaks_schema(step):
        return dialect.parse(message, None)
    return step
