"""Completes the requests of a trace. Some tools log only what is new in each, or nothing."""

from dataclasses import dataclass, field
from typing import Any

from reactune.dialects.messages import MAX_MESSAGES, TOO_MANY_MESSAGES, BadRecordError, cause_of
from reactune.dialects.schemas import listed_functions
from reactune.importers.shapes import plain_messages, text_of, unwrapped
from reactune_serve.base.json_values import Json


@dataclass
class Trace:
    id: str
    system: str = ""
    tools: list[Json] = field(default_factory=list)
    descriptions: dict[str, str] = field(default_factory=dict)
    _history: list[Json] = field(default_factory=list)
    _results: list[Json] = field(default_factory=list)

    def learn(self, system: Any, tools: Any) -> None:
        self.system = text_of(unwrapped(system)) or self.system
        if functions := listed_functions(unwrapped(tools) or []):
            self.tools = [{"type": "function", "function": function} for function in functions]

    def add_result(self, content: str, call_id: Any = None) -> None:
        self._results.append({"role": "tool", "tool_call_id": call_id, "content": content})

    def exchange(self, asked: list[Any], said: list[Any], model: Any, usage: Json) -> Json:
        given, replies = plain_messages(asked), plain_messages(said)
        if any(message["role"] == "user" for message in given):
            messages = given
        else:
            new = [message for message in given if message["role"] != "system"] or self._results
            messages = self._history + new if new else []
        if messages and self.system and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": self.system}, *messages]
        record = {"session": self.id, "descriptions": dict(self.descriptions)}
        if not (messages and replies):
            return record | {"request": {}, "response": None, "ended": "not_logged"}
        if len(messages) > MAX_MESSAGES:
            raise BadRecordError(TOO_MANY_MESSAGES)
        self._history, self._results = messages + replies, []
        request = {"model": model, "messages": self._history[:-1], "tools": self.tools}
        response = {"choices": [{"message": replies[-1]}], "usage": usage}
        return record | {"request": request, "response": response}


def unreadable(span: Json, error: Exception) -> BadRecordError:
    return BadRecordError(f"in the span {str(span.get('name'))[:80]!r}, {cause_of(error)}")


def usage(prompt: Any, completion: Any) -> Json:
    known = prompt is not None and completion is not None
    return {"prompt_tokens": int(prompt), "completion_tokens": int(completion)} if known else {}
