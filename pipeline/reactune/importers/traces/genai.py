"""Reads a span with `gen_ai.*` attributes.

Its messages may be in four places: the attributes of OpenTelemetry's current conventions, the
events of the older ones, OpenLLMetry's numbered keys, or any-agent's `gen_ai.output`.
"""

from typing import Any

from reactune.core.json_values import as_text
from reactune.importers.shapes import decode_if_json, make_tool_call
from reactune.importers.traces.numbered import read_numbered
from reactune.importers.traces.stitching import TraceState, make_usage
from reactune_serve.base.json_values import Json

Events = list[tuple[Any, Json]]
"""The name and the attributes of each event of a span."""

_NOT_CHAT_OPERATIONS = ("invoke_agent", "create_agent", "embeddings")


def read_prompt(attributes: Json, trace: TraceState) -> None:
    """Store in `trace` the system prompt and the tools that the span names, if it names any."""
    numbered_functions = [
        function | {"parameters": decode_if_json(function.get("parameters"))}
        for function in read_numbered(attributes, "llm.request.functions")
    ]
    trace.update_system(attributes.get("gen_ai.system_instructions"))
    trace.update_tools(attributes.get("gen_ai.tool.definitions") or numbered_functions)


def read_span(attributes: Json, events: Events, trace: TraceState) -> Json | None:
    """Return the exchange record of a model call, or None for any other span.

    The span of a tool leaves its result and the tool's description in `trace`.
    """
    fields = {key.removeprefix("gen_ai."): value for key, value in attributes.items()}
    operation = fields.get("operation.name")
    if operation == "execute_tool":
        result = fields.get("tool.call.result", fields.get("output", ""))
        trace.add_result(as_text(result), fields.get("tool.call.id"))
        name, description = fields.get("tool.name"), fields.get("tool.description", "")
        trace.tool_descriptions[str(name)] = str(description)
        return None
    inputs, outputs = _read_inputs(fields, events), _read_outputs(fields, events)
    if operation in _NOT_CHAT_OPERATIONS or not (inputs or outputs):
        return None
    read_prompt(attributes, trace)
    usage = make_usage(
        fields.get("usage.input_tokens", fields.get("usage.prompt_tokens")),
        fields.get("usage.output_tokens", fields.get("usage.completion_tokens")),
    )
    return trace.make_exchange(inputs, outputs, fields.get("request.model"), usage)


def _read_inputs(fields: Json, events: Events) -> list[Any]:
    from_events = [
        _read_message_event(name, event)
        for name, event in events
        if str(name).startswith("gen_ai.") and name.endswith(".message")
    ]
    from_keys = [_read_numbered_message(item) for item in read_numbered(fields, "prompt")]
    return list(decode_if_json(fields.get("input.messages")) or from_keys or from_events)


def _read_outputs(fields: Json, events: Events) -> list[Any]:
    if "output" in fields:
        return [_read_any_agent_output(fields["output"])]
    from_events = [
        decode_if_json(event.get("message", event))
        for name, event in events
        if name == "gen_ai.choice"
    ]
    from_keys = [_read_numbered_message(item) for item in read_numbered(fields, "completion")]
    choices = from_keys or from_events
    first_choice = [{"role": "assistant"} | message for message in choices[:1]]
    return list(decode_if_json(fields.get("output.messages")) or first_choice)


def _read_message_event(name: str, event: Json) -> Json:
    """Read an event whose name, such as `gen_ai.user.message`, gives its message's role."""
    return {
        "role": name.split(".")[1],
        "tool_call_id": event.get("id"),
        **event,
        "tool_calls": decode_if_json(event.get("tool_calls")),
    }


def _read_numbered_message(item: Json) -> Json:
    keys = ("role", "content", "tool_call_id")
    message: Json = {key: item[key] for key in keys if key in item}
    calls = [
        make_tool_call(call["name"], call.get("arguments"), call.get("id"))
        for call in read_numbered(item, "tool_calls")
    ]
    if calls:
        message["tool_calls"] = calls
    return message


def _read_any_agent_output(output: Any) -> Json:
    """Read any-agent's reply, which is either a list of calls or a text."""
    items = decode_if_json(output)
    if isinstance(items, list):
        calls = [
            make_tool_call(item["tool.name"], item.get("tool.args"))
            for item in items
            if isinstance(item, dict) and "tool.name" in item
        ]
        if calls:
            return {"role": "assistant", "content": "", "tool_calls": calls}
    return {"role": "assistant", "content": output}
