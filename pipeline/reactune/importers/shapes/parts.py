"""Converts messages made of `parts`, as Gemini and OpenTelemetry's GenAI conventions have them."""

from collections.abc import Iterator

from reactune.core.json_values import as_text
from reactune.dialects.messages import BadRecordError
from reactune.importers.shapes.common import (
    decode_if_json,
    make_assistant_message,
    make_tool_call,
    normalize_role,
)
from reactune_serve.base.json_values import Json


def matches(message: Json) -> bool:
    """Return whether the message has a list of `parts`."""
    return isinstance(message.get("parts"), list)


def convert(message: Json) -> Iterator[Json]:
    """Yield a tool message for each result, and then one message for all the other parts."""
    role = normalize_role(message.get("role", "user"))
    texts: list[str] = []
    calls: list[Json] = []
    reasoning: list[str] = []
    for part in message["parts"]:
        # OpenTelemetry gives a part a type. Gemini nests a call or a result under a key.
        part_type = part.get("type")
        nested_call = part.get("function_call") or part.get("functionCall")
        nested_result = part.get("function_response") or part.get("functionResponse")
        if nested_call or part_type == "tool_call":
            calls.append(_convert_call(nested_call or part))
        elif nested_result or part_type == "tool_call_response":
            yield _convert_result(nested_result or part)
        elif part_type in ("reasoning", "thinking") or part.get("thought"):
            reasoning.append(part.get("content") or part.get("text") or "")
        elif part_type == "text" or "text" in part:
            texts.append(as_text(part.get("content", part.get("text"))))
        else:
            raise BadRecordError(f"a message has a part of type {part_type or min(part)}, not text")
    if role == "assistant":
        yield make_assistant_message(texts, calls, reasoning)
    elif texts:
        yield {"role": role, "content": "\n".join(texts)}


def _convert_call(call: Json) -> Json:
    arguments = call.get("arguments", call.get("args"))
    return make_tool_call(call["name"], arguments, call.get("id"))


def _convert_result(result: Json) -> Json:
    content = result.get("response", result.get("result"))
    wrapper = decode_if_json(content)
    if isinstance(wrapper, dict) and wrapper.get("type") == "function_result":
        content = wrapper.get("result")
    return {"role": "tool", "tool_call_id": result.get("id"), "content": as_text(content)}
