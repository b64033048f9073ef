"""Anthropic's Messages API."""

from collections.abc import Iterator

from reactune_serve.base.ids import new_id
from reactune_serve.base.json_values import Json
from reactune_serve.protocols import anthropic_blocks, anthropic_stream
from reactune_serve.protocols.interface import (
    OutgoingReply,
    Reply,
    StreamEvent,
    WireProtocol,
    read_metadata,
    requested_model,
)
from reactune_serve.protocols.plain_chat import BUILT_IN_TOOL, NotChatError, plain_text

MESSAGES = "/v1/messages"
COUNT_TOKENS = "/v1/messages/count_tokens"

# Each of these makes the provider run tools, or keep or summarise the conversation itself.
_TEACHER_ONLY_FIELDS = ("mcp_servers", "container", "thread", "compaction")
_TOOL_CHOICES = {"any": "required", "none": "none"}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class AnthropicProtocol(WireProtocol):
    """Messages hold blocks: text, thinking, tool calls and the results of calls."""

    path = MESSAGES
    last_event_pattern = rb'"type":\s*"message_stop"'
    error_event_name = "error"

    def read_messages(self, body: Json) -> list[Json]:
        """Return `system` as a system message, followed by the conversation without thinking."""
        messages: list[Json] = []
        if system := plain_text(body.get("system")):
            messages.append({"role": "system", "content": system})
        for message in body["messages"]:
            messages.extend(anthropic_blocks.read_message(message))
        return messages

    def read_tools(self, body: Json) -> Iterator[Json]:
        """Yield the client's own tools. Raises `NotChatError` for one that Anthropic defines."""
        for tool in body.get("tools") or ():
            if tool.get("type") not in (None, "custom"):
                raise NotChatError(BUILT_IN_TOOL)
            yield {
                "name": tool["name"],
                "description": tool.get("description"),
                "parameters": tool.get("input_schema"),
            }

    def read_rules(self, body: Json) -> Json:
        """Read the output format, the choice of tools, and which tools are strict."""
        rules: Json = {}
        # `output_format` is the older name, which the beta API still takes.
        if wanted := (body.get("output_config") or {}).get("format") or body.get("output_format"):
            rules["response_format"] = {"type": wanted["type"], "schema": wanted.get("schema", {})}
        choice = body.get("tool_choice") or {"type": "auto"}
        if choice["type"] == "tool":
            rules["tool_choice"] = {"name": choice["name"]}
        elif choice["type"] != "auto":
            rules["tool_choice"] = _TOOL_CHOICES[choice["type"]]
        if choice.get("disable_parallel_tool_use"):
            rules["parallel_tool_calls"] = False
        tools = body.get("tools") or ()
        if strict_names := sorted(tool["name"] for tool in tools if tool.get("strict")):
            rules["strict_tools"] = strict_names
        return rules

    def read_stop(self, body: Json) -> list[str] | str | None:
        """Return the request's `stop_sequences`."""
        return body.get("stop_sequences") or None

    def teacher_only_feature(self, body: Json) -> str | None:
        """Report work that the provider does itself, or a reply that the client has begun."""
        for field in _TEACHER_ONLY_FIELDS:
            if body.get(field):
                return field
        if body["messages"] and body["messages"][-1]["role"] == "assistant":
            return "prefill"
        return None

    def read_reply(self, payload: Json) -> Reply | None:
        """Merge the blocks into one message. Thinking becomes its `reasoning_content`."""
        if payload.get("role") != "assistant" or not isinstance(payload.get("content"), list):
            return None
        stop_reason = payload.get("stop_reason")
        finish_reason = _FINISH_REASONS.get(str(stop_reason), stop_reason)
        message = anthropic_blocks.read_reply_blocks(payload["content"])
        return Reply(message, finish_reason, **read_metadata(payload))

    def join_stream(self, events: list[Json]) -> Json | None:
        """Join the deltas of each block, and the usage of the first and the last event."""
        return anthropic_stream.join_events(events)

    def write_reply(self, body: Json, reply: OutgoingReply) -> Json:
        """Write a `message` object."""
        usage = reply.usage
        return {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": requested_model(body),
            "content": anthropic_blocks.write_blocks(reply.message),
            "stop_reason": _stop_reason(reply),
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.prompt_tokens - usage.cached_tokens,
                "cache_read_input_tokens": usage.cached_tokens,
                "cache_creation_input_tokens": 0,
                "output_tokens": usage.completion_tokens,
            },
        }

    def split_into_events(self, body: Json, payload: Json) -> Iterator[StreamEvent]:
        """Send named events, with the content of each block in one delta."""
        for event in anthropic_stream.split_message(payload):
            yield StreamEvent(event, name=event["type"])

    def write_error(self, status: int, code: str, message: str) -> Json:
        """Write an `error` object. Anthropic has no field for `code`, so we add one."""
        usual_type = "api_error" if status >= 500 else "invalid_request_error"
        error = {"type": _ERROR_TYPES.get(status, usual_type), "message": message, "code": code}
        return {"type": "error", "error": error}


def _stop_reason(reply: OutgoingReply) -> str:
    if reply.cut_off:
        return "max_tokens"
    if reply.message.get("tool_calls"):
        return "tool_use"
    return "end_turn"
