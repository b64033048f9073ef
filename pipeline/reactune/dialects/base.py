"""What every dialect does, and the parts that they do alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from reactune.core.json_values import as_text, dump
from reactune.core.trajectory import Cause, Malformed, Step, ToolSpec
from reactune.dialects.reasoning import split_reasoning
from reactune_serve.base.json_values import Json

Tools = Sequence[ToolSpec] | None
"""None stands for a log without schemas: any tool and any arguments are accepted."""


class MalformedError(Exception):
    """Raised inside a dialect; `Dialect.parse` returns it as a malformed step."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.cause: Cause = cause


class UnrepresentableError(Exception):
    """The dialect cannot write this step so that it reads back the same."""


class Dialect(ABC):
    name: str
    stop: tuple[str, ...] = ()
    native: bool = False
    """Whether tools, calls and results travel in the API's own fields rather than as text."""
    reminder: str
    """How a reply must look, for the prompt and for feedback on a malformed one."""

    @abstractmethod
    def tool_prompt(self, tools: Sequence[ToolSpec]) -> str: ...

    @abstractmethod
    def render(self, step: Step, tools: Tools) -> Json:
        """The assistant message for a step. Text dialects take one call at a time."""

    @abstractmethod
    def _read(self, text: str, message: Json, tools: Tools, cut_off: bool) -> Step: ...

    def observation(self, text: str) -> str:
        return f"Observation: {text}"

    def written_thought(self, thought: str) -> str:
        """The thought as it stands in a rendered message."""
        return thought

    def parse(self, reply: str | Json, tools: Tools, *, cut_off: bool = False) -> Step:
        """Read a reply as calls, an answer, or a malformed step. It never raises.

        `cut_off` says that the server stopped the reply at its length limit, which makes a value
        with no closing delimiter of its own incomplete.
        """
        message = {"content": reply} if isinstance(reply, str) else reply
        content = message_text(message)
        parts = split_reasoning(content.replace("\r\n", "\n"))
        try:
            if not parts.text.strip() and not message.get("tool_calls"):
                raise MalformedError("empty", "The reply was empty.")
            step = self._read(parts.text, message, tools, cut_off or parts.unclosed)
        except MalformedError as error:
            fault = Malformed(cause=error.cause, detail=str(error), text=parts.text.strip())
            ran_out = parts.unclosed or (cut_off and error.cause != "empty")
            if ran_out and error.cause in ("empty", "no_action"):
                fault.cause, fault.detail = "incomplete", "The reply ended before its action."
            if self.native and message.get("tool_calls"):
                fault.text = "\n".join(filter(None, [fault.text, dump(message["tool_calls"])]))
            for stop in self.stop:
                fault.text = fault.text.partition(stop)[0]
            step = Step(malformed=fault)
        stated = message.get("reasoning") or message.get("reasoning_content")
        step.reasoning = (stated if isinstance(stated, str) else parts.reasoning) or None
        return step

    def reads_back(self, message: Json, step: Step, tools: Tools) -> bool:
        """Whether `message` parses to the thought, calls and answer of `step`."""

        def meaning(step: Step) -> tuple[Any, ...]:
            answer = step.answer and step.answer.replace("\r\n", "\n").strip()
            thought = step.thought.replace("\r\n", "\n").strip()
            calls = [(call.tool, call.arguments) for call in step.calls]
            return ("" if self.native and not calls else thought), calls, answer

        return meaning(self.parse(message, tools)) == meaning(step)


def message_text(message: Json) -> str:
    """A message's text, whether it is a string, a list of parts or null."""
    content = message.get("content")
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "".join(part for part in parts if isinstance(part, str))
    return "" if content is None else as_text(content)


def assistant(*lines: str) -> Json:
    return {"role": "assistant", "content": "\n".join(filter(None, lines))}
