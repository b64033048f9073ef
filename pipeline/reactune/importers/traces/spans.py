"""Reads OpenTelemetry spans: an OTLP JSON export, a list under `spans`, or one span a record.

`openinference` and `genai` read the two families of attributes that such spans have.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from reactune.dialects.messages import RECORD_ERRORS, BadRecordError
from reactune.importers.traces import genai, openinference
from reactune.importers.traces.stitching import TraceState, make_span_error
from reactune_serve.base.json_values import Json

NAME = "OpenTelemetry"

_TIME_WIDTH = 40
"""Padded to this width, both nanoseconds and ISO times sort correctly as text."""


def matches(record: Json) -> bool:
    """Return whether the record is an OTLP export, has a list of spans, or is a span itself."""
    if "resourceSpans" in record:
        return True
    span = record
    if isinstance(record.get("spans"), list) and record["spans"]:
        span = record["spans"][0]
    return isinstance(span, dict) and "attributes" in span and _read_trace_id(span) is not None


def split_spans(record: Json) -> list[tuple[Any, Json]]:
    """Return each span of the record after its trace's id. A record may mix several traces."""
    if "resourceSpans" in record:
        spans = []
        for resource in record["resourceSpans"]:
            for scope in resource.get("scopeSpans", ()):
                spans += scope.get("spans", ())
    else:
        spans = record.get("spans") or [record]
    return [(_read_trace_id(span), span) for span in spans if isinstance(span, dict)]


def join_spans(spans: list[Json]) -> Json:
    """Return the spans of one trace as an OTLP export."""
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def read_exchanges(record: Json) -> Iterator[Json | BadRecordError]:
    """Yield an exchange record for each model call of one trace, in the order that they ended."""
    spans = sorted((span for _, span in split_spans(record)), key=_read_end_time)
    trace = TraceState(_format_trace_id(_read_trace_id(spans[0])))
    # An agent's span names the tools but ends last, so it is read ahead of the others.
    for span in spans:
        with suppress(*RECORD_ERRORS):
            attributes = _read_attributes(span)
            if attributes.get("gen_ai.operation.name") == "invoke_agent":
                genai.read_prompt(attributes, trace)
    for span in spans:
        try:
            if exchange := _read_span(span, trace):
                yield exchange
        except RECORD_ERRORS as error:
            yield make_span_error(span, error)


def _read_span(span: Json, trace: TraceState) -> Json | None:
    attributes = _read_attributes(span)
    events = [(event.get("name"), _read_attributes(event)) for event in span.get("events") or ()]
    if exchange := openinference.read_span(attributes, trace):
        return exchange
    return genai.read_span(attributes, events, trace)


def _read_trace_id(span: Json) -> Any:
    context = span.get("context")
    if not isinstance(context, dict):
        context = span
    return context.get("traceId", context.get("trace_id"))


def _format_trace_id(trace_id: Any) -> str:
    if isinstance(trace_id, int):
        return f"{trace_id:032x}"  # OpenTelemetry shows an id as 32 hexadecimal digits.
    return str(trace_id)


def _read_end_time(span: Json) -> str:
    return str(span.get("endTimeUnixNano") or span.get("end_time") or "").rjust(_TIME_WIDTH)


def _read_attributes(owner: Json) -> Json:
    """Return the attributes of a span or an event. OTLP has them as a list of typed pairs."""
    attributes = owner.get("attributes") or {}
    if isinstance(attributes, dict):
        return attributes
    return _decode_otlp_pairs(attributes)


def _decode_otlp_pairs(pairs: list[Json]) -> Json:
    return {pair["key"]: _decode_otlp_value(pair.get("value", {})) for pair in pairs}


def _decode_otlp_value(typed_value: Json) -> Any:
    """Return the plain value of one that OTLP keeps under its type, such as `{"intValue": "7"}`."""
    value_type = next(iter(typed_value), "")
    value: Any = typed_value.get(value_type, {})
    if value_type == "kvlistValue":
        return _decode_otlp_pairs(value.get("values", ()))
    if value_type == "arrayValue":
        return [_decode_otlp_value(item) for item in value.get("values", ())]
    if value_type == "intValue":
        return int(value)
    return value
