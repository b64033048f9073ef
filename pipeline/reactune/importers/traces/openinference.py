"""Reads a span with the `llm.*` attributes of the OpenInference conventions."""

from reactune.importers.shapes import decode_if_json, make_tool_call
from reactune.importers.traces.numbered import read_numbered
from reactune.importers.traces.stitching import TraceState, make_usage
from reactune_serve.base.json_values import Json


def read_span(attributes: Json, trace: TraceState) -> Json | None:
    """Return the exchange record of a model call, or None if the span has no input messages."""
    inputs = [_read_message(item) for item in read_numbered(attributes, "llm.input_messages")]
    if not inputs:
        return None
    outputs = [_read_message(item) for item in read_numbered(attributes, "llm.output_messages")]
    trace.tools = []  # Each span lists all its tools, so none carries over from an earlier span.
    tools = read_numbered(attributes, "llm.tools")
    trace.update_tools([decode_if_json(tool["tool.json_schema"]) for tool in tools])
    usage = make_usage(
        attributes.get("llm.token_count.prompt"), attributes.get("llm.token_count.completion")
    )
    return trace.make_exchange(inputs, outputs, attributes.get("llm.model_name"), usage)


def _read_message(item: Json) -> Json:
    parts = [
        {"type": part.get("message_content.type", "text"), "text": part.get("message_content.text")}
        for part in read_numbered(item, "message.contents")
    ]
    message = {"role": item.get("message.role"), "content": parts or item.get("message.content")}
    if calls := read_numbered(item, "message.tool_calls"):
        message["tool_calls"] = [_read_call(call) for call in calls]
    if call_id := item.get("message.tool_call_id"):
        message["tool_call_id"] = call_id
    return message


def _read_call(call: Json) -> Json:
    return make_tool_call(
        call.get("tool_call.function.name"),
        call.get("tool_call.function.arguments"),
        call.get("tool_call.id"),
    )
