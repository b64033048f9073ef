"""What the shapes share."""

import json
from contextlib import suppress
from typing import Any

from reactune.core.json_values import as_text
from reactune.dialects.messages import BadRecordError
from reactune_serve.base.json_values import Json, too_deep

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "ai", "model", "bot", "agent"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "function_response"), "tool"),
}


def role_of(name: Any) -> str:
    if (role := _ROLES.get(str(name).lower())) is None:
        raise BadRecordError(f"a message has the unknown role {name!r}")
    return role


def text_of(content: Any) -> str:
    if not isinstance(content, list):
        return "" if content is None else as_text(content)
    if not all(isinstance(part, dict) and "type" in part for part in content):
        return "\n".join(content) if all(isinstance(p, str) for p in content) else as_text(content)
    texts = []
    for part in content:
        if any(medium in str(part["type"]) for medium in ("image", "audio", "file", "document")):
            raise BadRecordError(f"a message has a part of type {part['type']}, not text")
        texts.append(as_text(part.get("text", part.get("content", part.get("refusal", part)))))
    return "\n".join(texts)


def tool_call(name: Any, arguments: Any, call_id: Any = None) -> Json:
    function = {"name": name, "arguments": as_text({} if arguments is None else arguments)}
    return {"id": call_id, "type": "function", "function": function}


def assistant(texts: list[str], calls: list[Json], reasoning: list[str]) -> Json:
    message: Json = {"role": "assistant", "content": "\n".join(filter(None, texts))}
    optional = {"tool_calls": calls, "reasoning_content": "\n\n".join(filter(None, reasoning))}
    return message | {key: value for key, value in optional.items() if value}


def unwrapped(value: Any) -> Any:
    """The object or list in a string of JSON, as exports and CSV cells hold them."""
    inner = value
    with suppress(ValueError, RecursionError):
        while isinstance(inner, str) and inner.lstrip()[:1] in ("{", "[", '"'):
            inner = json.loads(inner, strict=False)
    return value if inner is value or too_deep(inner) else inner
