"""LangChain's message objects, as `model_dump`, `messages_to_dict` and `dumpd` write them."""

from collections.abc import Iterator

from reactune.importers.shapes import anthropic
from reactune.importers.shapes.common import assistant, role_of, text_of, tool_call
from reactune_serve.base.json_values import Json


def matches(message: Json) -> bool:
    typed = message.get("type") in ("human", "ai", "tool", "system") and "role" not in message
    return typed or "additional_kwargs" in message or ("lc" in message and "kwargs" in message)


def convert(message: Json) -> Iterator[Json]:
    fields = message | (message.get("data") or message.get("kwargs") or {})
    named = message["id"][-1].removesuffix("Message") if "lc" in message else None
    role = role_of(fields.get("role") or named or fields["type"])
    if anthropic.matches(fields):
        yield from anthropic.convert(fields | {"role": role})
        return
    text, more = text_of(fields.get("content")), fields.get("additional_kwargs") or {}
    if role != "assistant":
        failed = {"is_error": True} if fields.get("status") == "error" else {}
        yield {"role": role, "content": text, "tool_call_id": fields.get("tool_call_id")} | failed
        return
    legacy = [{"function": more["function_call"]}] if more.get("function_call") else []
    calls = [
        call if "function" in call else tool_call(call["name"], call.get("args"), call.get("id"))
        for call in fields.get("tool_calls") or more.get("tool_calls") or legacy
    ]
    yield assistant([text], calls, [more.get("reasoning_content", "")])
