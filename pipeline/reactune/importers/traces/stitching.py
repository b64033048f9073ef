"""Builds whole requests from the spans of a trace.

Some tracing tools log only the new messages of each request, or no input at all. What is missing is
taken from the earlier spans of the same trace.
"""

from dataclasses import dataclass, field
from typing import Any

from reactune.dialects.messages import (
    MAX_MESSAGES,
    TOO_MANY_MESSAGES,
    BadRecordError,
    describe_error,
)
from reactune.dialects.schemas import listed_functions
from reactune.importers.shapes import decode_if_json, extract_text, to_chat_messages
from reactune.importers.shapes.responses import merge_reply
from reactune_serve.base.json_values import Json

_MAX_SPAN_NAME_LENGTH = 80


@dataclass
class TraceState:
    """The state holds what the spans of one trace have shown so far."""

    id: str
    system: str = ""
    question: str = ""
    """The input of the whole trace, for a first model call that does not log its own."""
    tools: list[Json] = field(default_factory=list)
    tool_descriptions: dict[str, str] = field(default_factory=dict)
    """The descriptions that the tools' own spans gave, by the tool's name."""
    _history: list[Json] = field(default_factory=list)
    """The messages of the last model call, with its reply."""
    _new_results: list[Json] = field(default_factory=list)
    """The results of the tools that have run since then."""
    _last_response: Json = field(default_factory=dict)

    def update_system(self, system: Any) -> None:
        """Replace the system prompt, unless the new one is missing or empty."""
        if text := extract_text(decode_if_json(system)):
            self.system = text

    def update_tools(self, tools: Any) -> None:
        """Replace the tools, unless the new list is missing or empty."""
        if functions := listed_functions(decode_if_json(tools) or []):
            self.tools = [{"type": "function", "function": function} for function in functions]

    def add_result(self, content: str, call_id: Any = None) -> None:
        """Keep a tool's result, in case the next model call does not log its input."""
        self._new_results.append({"role": "tool", "tool_call_id": call_id, "content": content})

    def make_exchange(self, inputs: list[Any], outputs: list[Any], model: Any, usage: Json) -> Json:
        """Return the exchange record of a model call, and add the call to the history.

        `inputs` and `outputs` are messages in any shape. If the request cannot be completed, or
        there is no reply, the record is marked `not_logged`. It is empty if the span only repeats
        the last call, or adds to that call's reply, whose record is then changed.
        """
        messages = self._complete_request(to_chat_messages(inputs))
        replies = to_chat_messages(outputs)
        record = {"session": self.id, "descriptions": dict(self.tool_descriptions)}
        if replies and self._is_part_of_last_call(messages, replies):
            return {}
        if not (messages and replies):
            return record | {"request": {}, "response": None, "ended": "not_logged"}
        if len(messages) > MAX_MESSAGES:
            raise BadRecordError(TOO_MANY_MESSAGES)
        self._history = messages + replies
        self._new_results = []
        request = {"model": model, "messages": self._history[:-1], "tools": self.tools}
        response = {"choices": [{"message": replies[-1]}], "usage": usage}
        self._last_response = response
        return record | {"request": request, "response": response}

    def _is_part_of_last_call(self, messages: list[Json], replies: list[Json]) -> bool:
        if messages or not self._history or not replies[-1].get("tool_calls"):
            return messages + replies == self._history  # Two layers have logged the same call.
        # A tool may log each block of one reply as a model call of its own.
        self._history[-1] = merge_reply(self._history[-1], replies[-1])
        self._last_response["choices"][0]["message"] = self._history[-1]
        return True

    def _complete_request(self, logged: list[Json]) -> list[Json]:
        """Return all the messages of a request, or none if nothing new is known about it."""
        messages = logged
        is_whole_request = any(message["role"] == "user" for message in logged)
        if not is_whole_request:
            new_messages = [message for message in logged if message["role"] != "system"]
            if not new_messages:
                new_messages = self._new_results
            history = self._history
            if self.question and not history:
                history = [{"role": "user", "content": self.question}]
            elif not new_messages:
                return []
            messages = history + new_messages
        if self.system and messages[0]["role"] != "system":
            return [{"role": "system", "content": self.system}, *messages]
        return messages


def make_span_error(span: Json, error: Exception) -> BadRecordError:
    """Return an error that names the span which could not be read, and says why."""
    name = str(span.get("name"))[:_MAX_SPAN_NAME_LENGTH]
    return BadRecordError(f"in the span {name!r}, {describe_error(error)}")


def make_usage(prompt_tokens: Any, completion_tokens: Any) -> Json:
    """Return the `usage` of a chat response, which is empty unless both counts are known."""
    if prompt_tokens is None or completion_tokens is None:
        return {}
    return {"prompt_tokens": int(prompt_tokens), "completion_tokens": int(completion_tokens)}
