"""OpenTelemetry spans: an OTLP JSON export, a list under `spans`, or one span a record."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from reactune.dialects.messages import UNREADABLE, BadRecordError
from reactune.importers.traces import genai, openinference
from reactune.importers.traces.stitching import Trace, unreadable
from reactune_serve.base.json_values import Json

NAME = "OpenTelemetry"


def matches(record: Json) -> bool:
    listed = record.get("spans")
    span = listed[0] if isinstance(listed, list) and listed else record
    is_span = isinstance(span, dict) and "attributes" in span and _trace_id(span) is not None
    return is_span or "resourceSpans" in record


def loose_spans(record: Json) -> list[tuple[Any, Json]]:
    if "resourceSpans" in record:
        scopes = (s for r in record["resourceSpans"] for s in r.get("scopeSpans", ()))
        listed = [span for scope in scopes for span in scope.get("spans", ())]
    else:
        listed = record.get("spans") or [record]
    return [(_trace_id(span), span) for span in listed if isinstance(span, dict)]


def joined(spans: list[Json]) -> Json:
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def exchanges(record: Json) -> Iterator[Json | BadRecordError]:
    spans = sorted((span for _, span in loose_spans(record)), key=_end)
    name = _trace_id(spans[0])
    trace = Trace(f"{name:032x}" if isinstance(name, int) else str(name))
    for span in spans:  # An agent's span names the tools, and ends last.
        with suppress(*UNREADABLE):
            if (attributes := _attributes(span)).get("gen_ai.operation.name") == "invoke_agent":
                genai.learn(attributes, trace)
    for span in spans:
        try:
            attributes = _attributes(span)
            events = [(event.get("name"), _attributes(event)) for event in span.get("events") or ()]
            found = openinference.read(attributes, trace) or genai.read(attributes, events, trace)
            yield from [found] if found else ()
        except UNREADABLE as error:
            yield unreadable(span, error)


def _trace_id(span: Json) -> Any:
    context = span["context"] if isinstance(span.get("context"), dict) else span
    return context.get("traceId", context.get("trace_id"))


def _end(span: Json) -> str:
    """Nanoseconds and ISO times both sort as padded text."""
    return str(span.get("endTimeUnixNano") or span.get("end_time") or "").rjust(40)


def _attributes(owner: Json) -> Json:
    given = owner.get("attributes") or {}
    return given if isinstance(given, dict) else dict(_value({"kvlistValue": {"values": given}}))


def _value(typed: Json) -> Any:
    kind = next(iter(typed), "")
    value: Any = typed.get(kind, {})
    if kind == "kvlistValue":
        return {pair["key"]: _value(pair.get("value", {})) for pair in value.get("values", ())}
    if kind == "arrayValue":
        return [_value(item) for item in value.get("values", ())]
    return int(value) if kind == "intValue" else value
