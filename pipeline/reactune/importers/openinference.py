"""OpenInference spans in an OTLP JSON export. Each LLM span is one exchange of its trace."""

import json
from collections.abc import Iterator
from typing import Any

from reactune.trajectory import Json


def matches(record: Any) -> bool:
    return isinstance(record, dict) and "resourceSpans" in record


def exchanges(record: Json) -> Iterator[Json]:
    spans = [
        span
        for resource in record["resourceSpans"]
        for scope in resource.get("scopeSpans", ())
        for span in scope.get("spans", ())
    ]
    for span in sorted(spans, key=lambda span: int(span.get("endTimeUnixNano", 0))):
        llm = _nested(span.get("attributes", ())).get("llm", {})
        if "input_messages" not in llm:
            continue
        request = {
            "model": llm.get("model_name"),
            "messages": [_message(entry) for entry in _listed(llm["input_messages"])],
            "tools": [
                json.loads(entry["tool"]["json_schema"]) for entry in _listed(llm.get("tools"))
            ],
        }
        choices = [
            {"message": _message(entry), "finish_reason": llm.get("finish_reason")}
            for entry in _listed(llm.get("output_messages"))
        ]
        usage = {f"{kind}_tokens": n for kind, n in llm.get("token_count", {}).items()}
        response = {"id": span.get("spanId"), "choices": choices, "usage": usage}
        yield {"session": span.get("traceId"), "request": request, "response": response}


def _nested(attributes: list[Json]) -> Json:
    """Attributes are flat, with keys such as `llm.input_messages.0.message.role`."""
    tree: Json = {}
    for attribute in attributes:
        *path, last = attribute["key"].split(".")
        if path[:1] == ["llm"]:
            place = tree
            for key in path:
                place = place.setdefault(key, {})
            kind, value = next(iter(attribute["value"].items()), ("", ""))
            place[last] = int(value) if kind == "intValue" else value
    return tree


def _listed(numbered: Json | None) -> list[Any]:
    return [numbered[key] for key in sorted(numbered, key=int)] if numbered else []


def _message(entry: Json) -> Json:
    message: Json = dict(entry["message"])
    if parts := _listed(message.pop("contents", None)):
        message["content"] = [part["message_content"] for part in parts]
    if calls := _listed(message.pop("tool_calls", None)):
        message["tool_calls"] = [call["tool_call"] for call in calls]
    return message
