"""Reads a request of any protocol as plain chat, and says whether a student could serve it."""

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.plain_chat import (
    UNREADABLE_REQUEST,
    NotChatError,
    plain_message,
    plain_tool,
)
from reactune_serve.protocols.table import PROTOCOLS

_TEACHER_ONLY_FIELDS = (
    "previous_response_id",
    "conversation",
    "background",
    "functions",
    "audio",
    "web_search_options",
    "logit_bias",
    "top_logprobs",
    "logprobs",
    "echo",
    "suffix",
)
_TOKEN_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_STUDENT_FORMATS = ("json_object", "json_schema")
_STUDENT_TOOL_CHOICES = ("function", "auto", "any", "tool", "none")
"""The types of `tool_choice` that the rules can express: OpenAI's one, and then Anthropic's."""


def as_chat(path: str, body: Json) -> Json:
    """Return the `messages` and `tools` of a request to `path`. Each content is one string.

    Raises `NotChatError` if the request is malformed, or holds more than text and function calls.
    """
    try:
        protocol = PROTOCOLS[path]
        messages = [plain_message(message) for message in protocol.read_messages(body)]
        tools = [plain_tool(tool) for tool in protocol.read_tools(body)]
    except (LookupError, TypeError, ValueError, AttributeError):
        raise NotChatError(UNREADABLE_REQUEST) from None
    if not messages:
        raise NotChatError(UNREADABLE_REQUEST)
    return {"messages": messages, "tools": tools}


def as_chat_with_rules(path: str, body: Json) -> Json:
    """Return the result of `as_chat` with one more key, `rules`, which `reply_rules` describes."""
    chat = as_chat(path, body)
    try:
        return chat | {"rules": PROTOCOLS[path].read_rules(body)}
    except (LookupError, TypeError, ValueError, AttributeError):
        raise NotChatError(UNREADABLE_REQUEST) from None


def teacher_only_field(path: str, body: Json) -> str | None:
    """Name the field of a request that only the teacher can obey, if there is one."""
    for field in _TEACHER_ONLY_FIELDS:
        # In the Completions API `logprobs` is a count, and even 0 asks for log-probabilities.
        if body.get(field) or (field == "logprobs" and type(body.get(field)) is int):
            return field
    if feature := PROTOCOLS[path].teacher_only_feature(body):
        return feature
    if any(body.get(field) not in (None, 1) for field in ("n", "best_of")):
        return "n"
    tool_choice = body.get("tool_choice")
    if isinstance(tool_choice, dict) and tool_choice.get("type") not in _STUDENT_TOOL_CHOICES:
        return "tool_choice"
    response_format = PROTOCOLS[path].read_rules(body).get("response_format")
    if response_format and response_format["type"] not in _STUDENT_FORMATS:
        return "response_format"
    return None


def token_limit(body: Json) -> int | None:
    """Return the most tokens that a request allows in its reply, or None if it sets no limit."""
    for field in _TOKEN_LIMIT_FIELDS:
        limit = body.get(field)
        if type(limit) is int and limit > 0:
            return limit
    return None
