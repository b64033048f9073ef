"""What one endpoint has shown that it rejects or needs.

Lists of model names go stale with every release, so each of these is learnt from a response.
"""

import re
from dataclasses import dataclass, field

from reactune.dialects.base import message_text
from reactune_serve.base.json_values import Json

_OPTIONAL = ("max_completion_tokens", "max_tokens", "temperature", "top_p", "seed", "stop")
_PROVIDER_FIELDS = ("reasoning_content", "reasoning_details", "extra_content")


@dataclass
class Quirks:
    dropped: set[str] = field(default_factory=set)
    renames_max_tokens: bool = False
    wants_reasoning: bool | None = None
    """Whether every assistant message must carry `reasoning_content`, or none may."""

    def apply(self, request: Json) -> Json:
        body = dict(request)
        if self.renames_max_tokens and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if self.wants_reasoning is not None:
            body["messages"] = [self._with_reasoning(message) for message in body["messages"]]
        return {key: value for key, value in body.items() if key not in self.dropped}

    def learn_from_rejection(self, sent: Json, param: str | None, message: str) -> None:
        if "reasoning_content" in message:
            said = [m for m in sent["messages"] if m["role"] == "assistant"]
            self.wants_reasoning = not all("reasoning_content" in m for m in said)
            return
        named = [
            key for key in _OPTIONAL if key in sent and re.search(rf"\b{key}\b", message, re.I)
        ]
        rejected = param if param in _OPTIONAL and param in sent else next(iter(named), None)
        if rejected == "max_tokens":
            self.renames_max_tokens = True
        elif rejected:
            self.dropped.add(rejected)

    def learn_from_reply(self, message: Json, usage: Json) -> None:
        details = usage.get("completion_tokens_details") or {}
        stated = message.get("reasoning") or message.get("reasoning_content")
        if (
            stated
            or details.get("reasoning_tokens")
            or re.search("</?think>", message_text(message))
        ):
            self.dropped.add("stop")  # It would fire inside the reasoning.

    def _with_reasoning(self, message: Json) -> Json:
        if message["role"] != "assistant":
            return message
        if self.wants_reasoning:
            return message | {"reasoning_content": message.get("reasoning_content", "")}
        return {key: value for key, value in message.items() if key != "reasoning_content"}


def with_provider_fields(message: Json, reply: Json) -> Json:
    """Add to a history message the opaque fields that its provider wants back."""
    merged = message | {key: reply[key] for key in _PROVIDER_FIELDS if reply.get(key)}
    if "tool_calls" in message and isinstance(reply.get("tool_calls"), list):
        merged["tool_calls"] = [
            ours | {key: theirs[key] for key in _PROVIDER_FIELDS if theirs.get(key)}
            for ours, theirs in zip(message["tool_calls"], reply["tool_calls"], strict=True)
        ]
    return merged
