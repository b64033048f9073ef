"""The `Dialect` base class, and the parsing that all dialects share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from reactune.core.json_values import as_text, dump
from reactune.core.trajectory import Cause, Malformed, Step, ToolSpec
from reactune.dialects.reasoning import SplitReply, split_reasoning
from reactune_serve.base.json_values import Json

Tools = Sequence[ToolSpec] | None
"""None stands for a log without schemas: any tool and any arguments are accepted."""


class MalformedError(Exception):
    """A reply is neither a valid call nor an answer. `Dialect.parse` turns this into a step."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.cause: Cause = cause


class UnrepresentableError(Exception):
    """A run cannot be written in the requested format. The message is a reason code."""


class Dialect(ABC):
    """A text format for steps. It renders a step as a message, and parses a reply as a step."""

    name: str
    stop: tuple[str, ...] = ()
    """The strings at which generation stops, so that the model does not invent a result."""
    native: bool = False
    """Whether tools, calls and results use the API's own fields instead of text."""
    reminder: str
    """A description of the reply format, for the prompt and for feedback on a malformed reply."""

    @abstractmethod
    def tool_prompt(self, tools: Sequence[ToolSpec]) -> str:
        """Return the part of the system message that lists the tools and explains the format."""

    @abstractmethod
    def render(self, step: Step, tools: Tools) -> Json:
        """Return the assistant message for a step. Text dialects take one call at a time."""

    @abstractmethod
    def _parse_step(self, text: str, message: Json, tools: Tools, cut_off: bool) -> Step:
        """Return the step in a reply, or raise `MalformedError`. `text` holds no reasoning."""

    def observation(self, text: str) -> str:
        """Return the text with which a tool's result is sent to the model."""
        return f"Observation: {text}"

    def written_thought(self, thought: str) -> str:
        """Return a thought exactly as it appears in a rendered message."""
        return thought

    def parse(self, reply: str | Json, tools: Tools, *, cut_off: bool = False) -> Step:
        """Read a reply as calls, an answer, or a malformed step. It never raises.

        `cut_off` says that the server stopped the reply at its length limit. A value that has no
        closing delimiter of its own then counts as incomplete.
        """
        message = {"content": reply} if isinstance(reply, str) else reply
        parts = split_reasoning(message_text(message).replace("\r\n", "\n"))
        try:
            if not parts.text.strip() and not message.get("tool_calls"):
                raise MalformedError("empty", "The reply was empty.")
            step = self._parse_step(parts.text, message, tools, cut_off or parts.unclosed)
        except MalformedError as error:
            step = Step(malformed=self._malformed(error, message, parts, cut_off))
        reasoning = message.get("reasoning") or message.get("reasoning_content")
        if not isinstance(reasoning, str):
            reasoning = parts.reasoning
        step.reasoning = reasoning or None
        return step

    def reads_back(self, message: Json, step: Step, tools: Tools) -> bool:
        """Return whether `message` parses to the thought, calls and answer of `step`."""
        return self._comparable(self.parse(message, tools)) == self._comparable(step)

    def _malformed(
        self, error: MalformedError, message: Json, parts: SplitReply, cut_off: bool
    ) -> Malformed:
        malformed = Malformed(cause=error.cause, detail=str(error), text=parts.text.strip())
        ended_early = parts.unclosed or (cut_off and error.cause != "empty")
        if ended_early and error.cause in ("empty", "no_action"):
            malformed.cause = "incomplete"
            malformed.detail = "The reply ended before its action."
        if self.native and message.get("tool_calls"):
            malformed.text = join_lines(malformed.text, dump(message["tool_calls"]))
        for stop in self.stop:
            malformed.text = malformed.text.partition(stop)[0]
        return malformed

    def _comparable(self, step: Step) -> tuple[Any, ...]:
        """Return the parts of a step that must be the same after rendering and parsing."""
        thought = step.thought.replace("\r\n", "\n").strip()
        if self.native and not step.calls:
            thought = ""  # A native answer has no place for a thought.
        answer = step.answer
        if answer:
            answer = answer.replace("\r\n", "\n").strip()
        return thought, [(call.tool, call.arguments) for call in step.calls], answer


def message_text(message: Json) -> str:
    """Return a message's text, whether its content is a string, a list of parts or null."""
    content = message.get("content")
    if isinstance(content, str):
        return content
    if content is None:
        return ""
    if not isinstance(content, list):
        return as_text(content)
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "".join(text for text in texts if isinstance(text, str))


def join_lines(*lines: str | None, separator: str = "\n") -> str:
    """Join the lines that are not empty."""
    return separator.join(filter(None, lines))


def assistant_message(*lines: str) -> Json:
    """Return an assistant message that holds the lines that are not empty."""
    return {"role": "assistant", "content": join_lines(*lines)}
