"""Reads a model call that a tracing tool logged as its raw input and output.

Either may be a provider's request or response, a list of messages, or a plain text.
"""

from contextlib import suppress
from typing import Any

from reactune.core.json_values import as_text
from reactune.dialects.messages import RECORD_ERRORS
from reactune.importers.shapes import decode_if_json, is_message, to_chat_messages
from reactune.importers.shapes.calls import is_call
from reactune.importers.shapes.keys import pick, pick_text, plain_fields, plain_name
from reactune.importers.traces.stitching import TraceState, make_usage
from reactune_serve.base.json_values import Json


def read_generation(
    raw_input: Any, raw_output: Any, model: Any, usage: Json, trace: TraceState
) -> Json:
    """Return the exchange record of one model call."""
    request, response = decode_if_json(raw_input), decode_if_json(raw_output)
    for body in (request, response):
        if isinstance(body, dict):
            _read_prompt(body, trace)
            model = model or body.get("model")
            usage = usage or read_usage(body.get("usage"))
    messages = _read_inputs(request)
    # Langfuse's LangChain handler logs each tool's schema as a message.
    trace.update_tools([message["content"] for message in messages if _is_tool_schema(message)])
    inputs = [message for message in messages if not _is_tool_schema(message)]
    return trace.make_exchange(inputs, _read_outputs(response, raw_output), model, usage)


def read_usage(counts: Any) -> Json:
    """Return the `usage` of a chat response for token counts under any usual names."""
    if not isinstance(counts, dict):
        return {}
    fields = plain_fields(counts)
    return make_usage(
        pick(fields, ("input", "inputtokens", "prompttokens")),
        pick(fields, ("output", "outputtokens", "completiontokens")),
    )


def read_question(raw_input: Any) -> str:
    """Return what the user asked, from the input of a whole trace, or an empty text."""
    value = decode_if_json(raw_input)
    if isinstance(value, dict):
        value = pick_text(plain_fields(value), ("prompt", "question", "query", "input")) or value
    with suppress(*RECORD_ERRORS):
        messages = to_chat_messages(_read_inputs(value))
        return next((str(item["content"]) for item in messages if item["role"] == "user"), "")
    return ""


def _is_identified_call(item: Json) -> bool:
    """Return whether an object has a call's id too, which a reply in JSON would not have."""
    return is_call(item) and any(plain_name(key).endswith("callid") for key in item)


def _read_prompt(body: Json, trace: TraceState) -> None:
    """Store in `trace` the system prompt and the tools that a request or a response names."""
    if isinstance(body.get("config"), dict):  # Gemini keeps them there.
        body = body | body["config"]
    system = body.get("system") or body.get("instructions") or body.get("system_instruction")
    if system:
        trace.update_system(system)
    trace.update_tools(body.get("tools"))


def _read_inputs(request: Any) -> Any:
    """Return the messages of a generation's input: a request, a list of messages or a text."""
    messages = request
    if isinstance(request, dict) and "role" in request:
        return [request]
    if isinstance(request, dict):
        messages = request.get("messages") or request.get("contents") or request.get("input")
        messages = messages or request.get("prompt") or request.get("prompts")
    if isinstance(messages, list) and len(messages) == 1 and not isinstance(messages[0], dict):
        (messages,) = messages  # LangChain logs a batch of one.
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    return messages or []


def _is_tool_schema(message: Any) -> bool:
    if not isinstance(message, dict):
        return False
    content = message.get("content")
    return isinstance(content, dict) and bool(content.keys() & {"function", "input_schema"})


def _read_outputs(response: Any, raw_output: Any) -> list[Any]:
    """Return the messages of a generation's output. `raw_output` is `response` before decoding."""
    if isinstance(response, list) and response and all(isinstance(item, dict) for item in response):
        if response[0].keys() & {"role", "call_id", "summary", "lc"}:  # Messages, or items.
            return response
        if all(map(_is_identified_call, response)):
            return [{"role": "assistant", "content": "", "tool_calls": response}]
        if "type" in response[0]:  # The content blocks of one message.
            return [{"role": "assistant", "content": response}]
    if isinstance(response, dict):
        if response.keys() & {"role", "lc", "additional_kwargs"}:
            return [response]
        if response.get("generations"):  # LangChain: a batch of lists of choices.
            choice = response["generations"][0]
            choice = choice[0] if isinstance(choice, list) else choice
            return [choice.get("message") or {"role": "assistant", "content": choice["text"]}]
        if response.get("tool_calls") or response.get("toolCalls"):
            return [{"role": "assistant"} | response]
        for key in ("message", "messages", "output"):
            inner = response.get(key)
            items = inner if isinstance(inner, list) else [inner]
            if items and all(map(is_message, items)):
                return items
        if response.get("choices"):  # OpenAI's chat API.
            return [response["choices"][0]["message"]]
        if response.get("object") == "response":  # OpenAI's Responses API.
            return list(response["output"])
        if isinstance(response.get("content"), dict) and "parts" in response["content"]:  # Gemini.
            return [response["content"]]
    if isinstance(response, str):
        return [{"role": "assistant", "content": response}]
    if raw_output is None:
        return []
    # Any other JSON is the text of the reply, so it is kept as the model wrote it.
    return [{"role": "assistant", "content": as_text(raw_output)}]
