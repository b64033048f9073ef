"""The attributes of an OpenInference span."""

from reactune.importers.shapes import tool_call, unwrapped
from reactune.importers.traces.numbered import numbered
from reactune.importers.traces.stitching import Trace, usage
from reactune_serve.base.json_values import Json


def read(attributes: Json, trace: Trace) -> Json | None:
    asked = [_message(item) for item in numbered(attributes, "llm.input_messages")]
    if not asked:
        return None
    said = [_message(item) for item in numbered(attributes, "llm.output_messages")]
    trace.tools = []
    trace.learn(None, [unwrapped(t["tool.json_schema"]) for t in numbered(attributes, "llm.tools")])
    counts = (attributes.get(f"llm.token_count.{kind}") for kind in ("prompt", "completion"))
    return trace.exchange(asked, said, attributes.get("llm.model_name"), usage(*counts))


def _message(item: Json) -> Json:
    parts = [
        {"type": part.get("message_content.type", "text"), "text": part.get("message_content.text")}
        for part in numbered(item, "message.contents")
    ]
    calls = [
        tool_call(
            *(call.get(f"tool_call.{k}") for k in ("function.name", "function.arguments", "id"))
        )
        for call in numbered(item, "message.tool_calls")
    ]
    message = {"role": item.get("message.role"), "content": parts or item.get("message.content")}
    optional = {"tool_calls": calls, "tool_call_id": item.get("message.tool_call_id")}
    return message | {key: value for key, value in optional.items() if value}
