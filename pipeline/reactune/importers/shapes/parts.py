"""Messages made of `parts`: OpenTelemetry's GenAI conventions, and Gemini."""

from collections.abc import Iterator
from typing import Any

from reactune.core.json_values import as_text
from reactune.dialects.messages import BadRecordError
from reactune.importers.shapes.common import assistant, role_of, tool_call, unwrapped
from reactune_serve.base.json_values import Json


def matches(message: Json) -> bool:
    return isinstance(message.get("parts"), list)


def convert(message: Json) -> Iterator[Json]:
    role, texts, calls, reasoning = role_of(message.get("role", "user")), [], [], []
    for part in message["parts"]:
        kind = part.get("type")
        call = part.get("function_call") or part.get("functionCall")
        result = part.get("function_response") or part.get("functionResponse")
        if call or kind == "tool_call":
            call = call or part
            arguments = call.get("arguments", call.get("args"))
            calls.append(tool_call(call["name"], arguments, call.get("id")))
        elif result or kind == "tool_call_response":
            result = result or part
            content = _result(result.get("response", result.get("result")))
            yield {"role": "tool", "tool_call_id": result.get("id"), "content": content}
        elif kind in ("reasoning", "thinking") or part.get("thought"):
            reasoning.append(part.get("content") or part.get("text") or "")
        elif kind == "text" or "text" in part:
            texts.append(as_text(part.get("content", part.get("text"))))
        else:
            raise BadRecordError(f"a message has a part of type {kind or min(part)}, not text")
    if role == "assistant":
        yield assistant(texts, calls, reasoning)
    elif texts:
        yield {"role": role, "content": "\n".join(texts)}


def _result(response: Any) -> str:
    value = unwrapped(response)
    wrapped = isinstance(value, dict) and value.get("type") == "function_result"
    return as_text(value.get("result") if wrapped else response)
