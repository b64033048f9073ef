"""Reads a request of any of the three APIs as chat: the form in which a student is trained."""

import json
from typing import Any

from reactune_serve.base.json_values import Json

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
PATHS = (CHAT, COMPLETIONS, RESPONSES)

_TEXT_PARTS = ("text", "input_text", "output_text")
_TEACHERS_FIELDS = (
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
MAX_CALLS = 256
"""In one reply. Calls are matched with each other in several places."""


class NotChatError(Exception):
    """The request is more than text and function calls. The message is the reason's name."""


def as_chat(path: str, body: Json) -> Json:
    """`messages` whose content is a string, and `tools`."""
    try:
        if path == COMPLETIONS:
            prompt = body["prompt"]
            (text,) = prompt if isinstance(prompt, list) else [prompt]
            listed = [{"role": "user", "content": text + ""}]
        else:
            listed = body["messages"] if path == CHAT else _from_responses(body)
        messages = [_message(message) for message in listed]
        tools = [_tool(tool) for tool in body.get("tools") or ()]
        tools += [_tool({"function": function}) for function in body.get("functions") or ()]
    except (LookupError, TypeError, ValueError, AttributeError):
        raise NotChatError("unreadable_request") from None
    if not messages:
        raise NotChatError("unreadable_request")
    return {"messages": messages, "tools": tools}


def beyond_a_student(path: str, body: Json) -> str | None:
    """The field, if any, that only the teacher can honour."""
    for field in _TEACHERS_FIELDS:
        if body.get(field) or (field == "logprobs" and type(body.get(field)) is int):
            return field
    if path == RESPONSES and body.get("prompt"):
        return "stored_prompt"
    if any(body.get(field) not in (None, 1) for field in ("n", "best_of")):
        return "n"
    choice = body.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") != "function":
        return "tool_choice"
    return None if output_format(body) in ("text", "json_object") else "response_format"


def output_format(body: Json) -> str:
    wanted = body.get("response_format") or (body.get("text") or {}).get("format") or {}
    return str(wanted.get("type", "text"))


def token_limit(body: Json) -> int | None:
    limits = (body.get(key) for key in ("max_completion_tokens", "max_tokens", "max_output_tokens"))
    return next((limit for limit in limits if type(limit) is int and limit > 0), None)


def input_items(body: Json) -> list[Json]:
    given = body.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)


def inlined(body: Json, earlier: list[Json]) -> Json:
    """A Responses request with the items that its `previous_response_id` stands for."""
    kept = {key: value for key, value in body.items() if key != "previous_response_id"}
    return kept | {"input": earlier + input_items(body)}


def messages_of_items(items: list[Json]) -> list[Json]:
    messages: list[Json] = []
    for item in items:
        kind = item.get("type", "message")
        if kind == "message":
            messages.append({"role": item["role"], "content": _text(item.get("content"))})
        elif kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            function = {"name": item["name"], "arguments": item.get("arguments")}
            call = {"id": item.get("call_id"), "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            result = {"tool_call_id": item.get("call_id"), "content": item.get("output")}
            messages.append({"role": "tool"} | result)
        elif kind != "reasoning":
            raise NotChatError("built_in_tool")
    return messages


def _from_responses(body: Json) -> list[Json]:
    given = body.get("instructions")
    system = [{"role": "system", "content": given}] if given else []
    return system + messages_of_items(input_items(body))


def _message(message: Json) -> Json:
    role = {"developer": "system", "function": "tool"}.get(message["role"], message["role"])
    if role not in ("system", "user", "assistant", "tool"):
        raise NotChatError("unreadable_request")
    plain = {"role": role, "content": _text(message.get("content"))}
    if role == "tool":
        plain["tool_call_id"] = str(message.get("tool_call_id") or "")
    legacy = [{"function": message["function_call"]}] if message.get("function_call") else []
    if calls := message.get("tool_calls") or legacy:
        return plain | {"tool_calls": [_call(call) for call in calls]}
    return plain


def _call(call: Json) -> Json:
    arguments = call["function"].get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    function = {"name": str(call["function"]["name"]), "arguments": text}
    return {"id": str(call.get("id") or ""), "type": "function", "function": function}


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if any(part.get("type", "text") not in _TEXT_PARTS for part in content):
        raise NotChatError("not_text")
    return "\n".join(part["text"] for part in content)


def _tool(tool: Json) -> Json:
    if tool.get("type", "function") != "function":
        raise NotChatError("built_in_tool")
    given = tool.get("function", tool)
    function = {
        "name": given["name"] + "",
        "description": given.get("description") or "",
        "parameters": given.get("parameters") or {"type": "object", "properties": {}},
    }
    return {"type": "function", "function": function}
