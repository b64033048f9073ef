"""Langfuse: a downloaded trace, the API's traces, or an export with one observation a record."""

from collections.abc import Iterator
from typing import Any

from reactune.core.json_values import as_text
from reactune.dialects.messages import UNREADABLE, BadRecordError
from reactune.importers.shapes import unwrapped
from reactune.importers.traces import genai
from reactune.importers.traces.stitching import Trace, unreadable, usage
from reactune_serve.base.json_values import Json

NAME = "Langfuse"


def matches(record: Json) -> bool:
    listed = record.get("data")
    if isinstance(listed, list) and listed and isinstance(listed[0], dict):
        return matches(listed[0])
    is_trace = isinstance(record.get("observations"), list) and {"trace", "id"} & record.keys()
    return bool(is_trace or (_trace_id(record) and {"type", "input", "output"} <= record.keys()))


def loose_spans(record: Json) -> list[tuple[Any, Json]] | None:
    listed = record.get("data") or [record]
    if any("observations" in item for item in listed):
        return None
    return [(_trace_id(item), item) for item in listed]


def joined(spans: list[Json]) -> Json:
    return {"id": _trace_id(spans[0]), "observations": spans, "scores": _scores(spans[-1])}


def exchanges(record: Json) -> Iterator[Json | BadRecordError]:
    if "data" in record:
        for item in record["data"]:
            yield from exchanges(item)
        return
    head = record.get("trace") or record
    trace = Trace(str(_trace_id(record) or head["id"]))
    listed = (o for o in record.get("observations", [record]) if isinstance(o, dict))
    scores = {s["name"]: s.get("stringValue") or s.get("value") for s in _scores(head)}
    for observation in sorted(listed, key=_start):
        metadata = unwrapped(observation.get("metadata"))
        attributes = unwrapped(metadata.get("attributes")) if isinstance(metadata, dict) else None
        try:
            genai.learn(attributes if isinstance(attributes, dict) else {}, trace)
            if observation.get("type") == "GENERATION":
                yield _generation(observation, trace) | {"scores": scores}
            elif observation.get("type") == "TOOL":
                trace.add_result(as_text(observation.get("output")))
        except UNREADABLE as error:
            yield unreadable(observation, error)


def _trace_id(record: Json) -> Any:
    return record.get("traceId") or record.get("trace_id")


def _start(observation: Json) -> str:
    return str(observation.get("startTime") or observation.get("start_time") or "")


def _scores(head: Json) -> list[Json]:
    return [score for score in head.get("scores") or () if isinstance(score, dict)]


def _generation(observation: Json, trace: Trace) -> Json:
    asked, said = (unwrapped(observation.get(key)) for key in ("input", "output"))
    for body in (asked, said):
        if isinstance(body, dict):
            fields = body | (body["config"] if isinstance(body.get("config"), dict) else {})
            systems = (fields.get(key) for key in ("system", "instructions", "system_instruction"))
            trace.learn(next(filter(None, systems), None), fields.get("tools"))
    if isinstance(asked, dict):
        asked = asked.get("messages") or asked.get("contents") or asked.get("input")
    messages = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked or []
    # Langfuse's LangChain handler logs each schema as a message.
    trace.learn(None, [message["content"] for message in messages if _is_schema(message)])
    counts = unwrapped(observation.get("usageDetails") or observation.get("usage")) or {}
    return trace.exchange(
        [message for message in messages if not _is_schema(message)],
        _replies(said, observation.get("output")),
        observation.get("model"),
        usage(counts.get("input"), counts.get("output")),
    )


def _is_schema(message: Any) -> bool:
    content = message.get("content") if isinstance(message, dict) else None
    return isinstance(content, dict) and bool(content.keys() & {"function", "input_schema"})


def _replies(said: Any, raw: Any) -> list[Any]:
    if isinstance(said, list) and said and all(isinstance(item, dict) for item in said):
        if said[0].keys() & {"role", "call_id", "summary"}:
            return said
        if "type" in said[0]:
            return [{"role": "assistant", "content": said}]
    if isinstance(said, dict):
        if "role" in said:
            return [said]
        if said.get("choices"):
            return [said["choices"][0]["message"]]
        if said.get("object") == "response":
            return list(said["output"])
        if isinstance(said.get("content"), dict) and "parts" in said["content"]:
            return [said["content"]]
    text = said if isinstance(said, str) else raw
    return [] if text is None else [{"role": "assistant", "content": as_text(text)}]
