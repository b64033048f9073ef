"""Adapts requests to the parameters and fields that one endpoint rejects or needs.

Lists of model names go stale with every release, so each quirk is learnt from a response.
"""

import re
from dataclasses import dataclass, field

from reactune.dialects.base import message_text
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.handover import (
    THINKING_FIELDS,
    repair_for,
    with_reasoning_content,
    with_thought_signatures,
    without_thinking,
)

_OPTIONAL = ("max_completion_tokens", "max_tokens", "temperature", "top_p", "seed", "stop")
_PROVIDER_FIELDS = ("reasoning_content", "reasoning_details", "extra_content")


@dataclass
class Quirks:
    """Remembers how requests must change for one endpoint to accept them."""

    dropped: set[str] = field(default_factory=set)
    """The parameters that are left out of every request."""
    renames_max_tokens: bool = False
    wants_reasoning: bool | None = None
    """True if every assistant message needs `reasoning_content`, and False if none may have it."""
    wants_signatures: bool = False
    """Whether every tool call needs Gemini's `thought_signature`."""

    def apply(self, request: Json) -> Json:
        """Return a copy of `request` with all known changes made."""
        body = dict(request)
        if self.renames_max_tokens and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if self.wants_reasoning:
            body = with_reasoning_content(body)
        elif self.wants_reasoning is False:
            body["messages"] = [_without_reasoning(message) for message in body["messages"]]
        if self.wants_signatures:
            body = with_thought_signatures(body)
        return {key: value for key, value in body.items() if key not in self.dropped}

    def learn_from_rejection(self, body: Json, param: str | None, error_text: str) -> None:
        """Learn from the error that `body` got. `param` is the parameter that the server blamed."""
        repair = repair_for(error_text)
        if repair is with_thought_signatures:
            self.wants_signatures = True
            return
        if repair is without_thinking:
            # No reply's thinking blocks are sent back, so no later step could use thinking.
            self.dropped.update(THINKING_FIELDS)
            return
        if repair is with_reasoning_content:
            # Try the opposite of what was rejected.
            replies = [message for message in body["messages"] if message["role"] == "assistant"]
            self.wants_reasoning = not all("reasoning_content" in reply for reply in replies)
            return
        rejected = _rejected_parameter(body, param, error_text)
        if rejected == "max_tokens":
            self.renames_max_tokens = True
        elif rejected:
            self.dropped.add(rejected)

    def learn_from_reply(self, message: Json, usage: Json) -> None:
        """Stop sending `stop` once a reply shows reasoning: it would match inside the reasoning."""
        details = usage.get("completion_tokens_details") or {}
        if (
            message.get("reasoning")
            or message.get("reasoning_content")
            or details.get("reasoning_tokens")
            or re.search("</?think>", message_text(message))
        ):
            self.dropped.add("stop")


def _without_reasoning(message: Json) -> Json:
    return {key: value for key, value in message.items() if key != "reasoning_content"}


def with_provider_fields(message: Json, reply: Json) -> Json:
    """Return a history message with the opaque fields of `reply` that its provider wants back."""
    merged = message | _provider_fields(reply)
    if "tool_calls" in message and isinstance(reply.get("tool_calls"), list):
        merged["tool_calls"] = [
            call | _provider_fields(original)
            for call, original in zip(message["tool_calls"], reply["tool_calls"], strict=True)
        ]
    return merged


def _provider_fields(original: Json) -> Json:
    return {key: original[key] for key in _PROVIDER_FIELDS if original.get(key)}


def _rejected_parameter(body: Json, param: str | None, error_text: str) -> str | None:
    """Return the optional parameter of `body` that the error names, in `param` or in its text."""
    if param in _OPTIONAL and param in body:
        return param
    for key in _OPTIONAL:
        if key in body and re.search(rf"\b{key}\b", error_text, re.IGNORECASE):
            return key
    return None
