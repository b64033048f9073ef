"""A span with `gen_ai.*` attributes: the current conventions, their older events, OpenLLMetry's
numbered keys and any-agent's `gen_ai.output`."""

from typing import Any

from reactune.core.json_values import as_text
from reactune.importers.shapes import tool_call, unwrapped
from reactune.importers.traces.numbered import numbered
from reactune.importers.traces.stitching import Trace, usage
from reactune_serve.base.json_values import Json

Events = list[tuple[Any, Json]]


def learn(attributes: Json, trace: Trace) -> None:
    functions = numbered(attributes, "llm.request.functions")
    listed = [f | {"parameters": unwrapped(f.get("parameters"))} for f in functions]
    tools = attributes.get("gen_ai.tool.definitions") or listed
    trace.learn(attributes.get("gen_ai.system_instructions"), tools)


def read(attributes: Json, events: Events, trace: Trace) -> Json | None:
    fields = {key.removeprefix("gen_ai."): value for key, value in attributes.items()}
    operation = fields.get("operation.name")
    if operation == "execute_tool":
        result = fields.get("tool.call.result", fields.get("output", ""))
        trace.add_result(as_text(result), fields.get("tool.call.id"))
        trace.descriptions[str(fields.get("tool.name"))] = str(fields.get("tool.description", ""))
        return None
    asked, said = _asked(fields, events), _said(fields, events)
    if operation in ("invoke_agent", "create_agent", "embeddings") or not (asked or said):
        return None
    learn(attributes, trace)
    counts = usage(
        fields.get("usage.input_tokens", fields.get("usage.prompt_tokens")),
        fields.get("usage.output_tokens", fields.get("usage.completion_tokens")),
    )
    return trace.exchange(asked, said, fields.get("request.model"), counts)


def _asked(fields: Json, events: Events) -> list[Any]:
    from_events = [
        {"role": name.split(".")[1], "tool_call_id": event.get("id")}
        | event
        | {"tool_calls": unwrapped(event.get("tool_calls"))}
        for name, event in events
        if str(name).startswith("gen_ai.") and name.endswith(".message")
    ]
    flat = [_from_keys(item) for item in numbered(fields, "prompt")]
    return list(unwrapped(fields.get("input.messages")) or flat or from_events)


def _said(fields: Json, events: Events) -> list[Any]:
    if "output" in fields:
        output = unwrapped(fields["output"])
        listed = output if isinstance(output, list) else ()
        named = (call for call in listed if isinstance(call, dict) and "tool.name" in call)
        calls = [tool_call(call["tool.name"], call.get("tool.args")) for call in named]
        said = {"content": "", "tool_calls": calls} if calls else {"content": fields["output"]}
        return [{"role": "assistant"} | said]
    choices = [unwrapped(event["message"]) for name, event in events if name == "gen_ai.choice"]
    flat = [_from_keys(item) for item in numbered(fields, "completion")]
    first = [{"role": "assistant"} | message for message in (flat or choices)[:1]]
    return list(unwrapped(fields.get("output.messages")) or first)


def _from_keys(item: Json) -> Json:
    listed = numbered(item, "tool_calls")
    calls = [tool_call(call["name"], call.get("arguments"), call.get("id")) for call in listed]
    kept = {key: item[key] for key in ("role", "content", "tool_call_id") if key in item}
    return kept | ({"tool_calls": calls} if calls else {})
