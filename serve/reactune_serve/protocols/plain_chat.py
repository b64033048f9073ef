"""Reduces chat messages and tools to plain chat, the form in which a student is trained.

Plain chat has four roles, content that is one string, and function calls. All else is left out.
"""

import json
from typing import Any

from reactune_serve.base.json_values import Json

MAX_CALLS = 256
"""The most tool calls in one reply. Several places compare each call with every other one."""

UNREADABLE_REQUEST = "unreadable_request"
NOT_TEXT = "not_text"
BUILT_IN_TOOL = "built_in_tool"
ITEM_REFERENCE = "item_reference"

_ROLES = ("system", "user", "assistant", "tool")
_ROLE_SYNONYMS = {"developer": "system", "function": "tool"}
_TEXT_PART_TYPES = ("text", "input_text", "output_text")


class NotChatError(Exception):
    """The request holds more than text and function calls. The message is the reason code."""


def plain_message(message: Json) -> Json:
    """Reduce a chat message to its role, its text and its tool calls."""
    role = _ROLE_SYNONYMS.get(message["role"], message["role"])
    if role not in _ROLES:
        raise NotChatError(UNREADABLE_REQUEST)
    plain: Json = {"role": role, "content": plain_text(message.get("content"))}
    if role == "tool":
        plain["tool_call_id"] = str(message.get("tool_call_id") or "")
    if calls := tool_calls_of(message):
        plain["tool_calls"] = [_plain_call(call) for call in calls]
    return plain


def plain_tool(tool: Json) -> Json:
    """Reduce a function tool to its name, description and parameters."""
    if tool.get("type", "function") != "function":
        raise NotChatError(BUILT_IN_TOOL)
    definition = tool.get("function", tool)  # The Responses API does not nest the definition.
    function = {
        "name": require_string(definition["name"]),
        "description": definition.get("description") or "",
        "parameters": definition.get("parameters") or {"type": "object", "properties": {}},
    }
    return {"type": "function", "function": function}


def plain_text(content: Any) -> str:
    """Return a message's content as one string. Raises `NotChatError` if a part is not text."""
    if content is None:
        return ""
    if isinstance(content, str):
        return content
    if any(part.get("type", "text") not in _TEXT_PART_TYPES for part in content):
        raise NotChatError(NOT_TEXT)
    return "\n".join(part["text"] for part in content)


def tool_calls_of(message: Json) -> list[Json]:
    """Return the tool calls of a message or a delta, also from the old `function_call` field."""
    calls: list[Json] | None = message.get("tool_calls")
    if calls:
        return calls
    if message.get("function_call"):
        return [{"function": message["function_call"]}]
    return []


def require_string(value: object) -> str:
    """Return `value`, or raise `TypeError` if it is not a string."""
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {type(value).__name__}")
    return value


def _plain_call(call: Json) -> Json:
    arguments = call["function"].get("arguments") or "{}"
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    function = {"name": str(call["function"]["name"]), "arguments": arguments}
    return {"id": str(call.get("id") or ""), "type": "function", "function": function}
