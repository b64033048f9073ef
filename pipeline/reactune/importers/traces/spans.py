"""Reads OpenTelemetry spans: an OTLP JSON export, a list under `spans`, or one span a record.

`openinference` and `genai` read the two families of attributes that such spans have. MLflow and
Google's ADK keep a call's raw input and output in two attributes. An export of logs has
only the events of spans.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from reactune.dialects.messages import RECORD_ERRORS, BadRecordError
from reactune.importers.shapes import decode_if_json
from reactune.importers.shapes.keys import pick, plain_name
from reactune.importers.traces import genai, openinference
from reactune.importers.traces.generations import read_generation
from reactune.importers.traces.plain_spans import MODEL_KINDS
from reactune.importers.traces.stitching import TraceState, make_span_error
from reactune_serve.base.json_values import Json

NAME = "OpenTelemetry"

_IS_LOG = "reactune.is_log"
_TIME_WIDTH = 40
"""Padded to this width, both nanoseconds and ISO times sort correctly as text."""


def matches(record: Json) -> bool:
    """Return whether the record is an OTLP export, has a list of spans, or is a span itself."""
    if "resourceSpans" in record or "resourceLogs" in record:
        return True
    span = _list_plain_spans(record)[0]
    if not isinstance(span, dict):
        return False
    return ("attributes" in span or "spanID" in span) and _read_trace_id(span) is not None


def split_spans(record: Json) -> list[tuple[Any, Json]]:
    """Return each span of the record after its trace's id. A record may mix several traces."""
    spans = [
        *_list_otlp_items(record, "resourceSpans", "scopeSpans", "spans"),
        *map(_log_as_span, _list_otlp_items(record, "resourceLogs", "scopeLogs", "logRecords")),
    ]
    if not record.keys() & {"resourceSpans", "resourceLogs"}:
        spans = _list_plain_spans(record)
    return [(_read_trace_id(span), span) for span in spans if isinstance(span, dict)]


def join_spans(spans: list[Json]) -> Json:
    """Return the spans of one trace as an OTLP export."""
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def read_exchanges(record: Json) -> Iterator[Json | BadRecordError]:
    """Yield an exchange record for each model call of one trace, in the order that they ended."""
    spans = sorted(_join_logs([span for _, span in split_spans(record)]), key=_read_end_time)
    trace = TraceState(_format_trace_id(_read_trace_id(spans[0])))
    # An agent's span names the tools but ends last, so it is read ahead of the others.
    for span in spans:
        with suppress(*RECORD_ERRORS):
            attributes = _read_attributes(span)
            if attributes.get("gen_ai.operation.name") == "invoke_agent":
                genai.read_prompt(attributes, trace)
    results = list(_read_spans(spans, trace, _read_span))
    # The ADK's own attributes repeat what other spans say, so they are read only without those.
    yield from results or _read_spans(spans, trace, _read_adk_span)


def _read_spans(
    spans: list[Json], trace: TraceState, read: Callable[[Json, TraceState], Json | None]
) -> Iterator[Json | BadRecordError]:
    for span in spans:
        try:
            if exchange := read(span, trace):
                yield exchange
        except RECORD_ERRORS as error:
            yield make_span_error(span, error)


def _list_otlp_items(record: Json, resources: str, scopes: str, items: str) -> Iterator[Any]:
    for resource in record.get(resources) or ():
        for scope in resource.get(scopes, ()):
            yield from scope.get(items, ())


def _list_plain_spans(record: Json) -> list[Any]:
    data = record.get("data", record)  # MLflow has one trace there, and Jaeger a list.
    spans = []
    for owner in data if isinstance(data, list) else [data]:
        if isinstance(owner, dict) and isinstance(owner.get("spans"), list):
            spans += owner["spans"]
    return spans or [record]


def _log_as_span(log: Json) -> Json:
    """Return a log record as a part of its span that has only this one event."""
    attributes = _read_attributes(log)
    body = decode_if_json(_decode_otlp_value(log.get("body") or {}))
    name = log.get("eventName") or attributes.get("event.name")
    return {
        "traceId": log.get("traceId"),
        "spanId": log.get("spanId"),
        "endTimeUnixNano": log.get("timeUnixNano") or log.get("observedTimeUnixNano"),
        "attributes": attributes,
        "events": [{"name": name, "attributes": body if isinstance(body, dict) else {}}],
        _IS_LOG: True,
    }


def _join_logs(spans: list[Json]) -> list[Json]:
    """Merge the log records of each model call, which ends with its choice."""
    joined: list[Json] = []
    open_calls: dict[str, Json] = {}
    for span in spans:
        if not span.get(_IS_LOG):
            joined.append(span)
            continue
        key = str(span["spanId"])
        if key not in open_calls:
            open_calls[key] = {**span, "events": [], "attributes": {}}
            joined.append(open_calls[key])
        open_calls[key]["events"] += span["events"]
        open_calls[key]["attributes"] |= span["attributes"]
        if span["events"][0]["name"] == "gen_ai.choice":
            del open_calls[key]
    return joined


def _read_span(span: Json, trace: TraceState) -> Json | None:
    attributes = _read_attributes(span)
    events = [(event.get("name"), _read_attributes(event)) for event in span.get("events") or ()]
    if exchange := openinference.read_span(attributes, trace):
        return exchange
    if plain_name(attributes.get("mlflow.spanType")) in MODEL_KINDS:
        inputs, outputs = attributes.get("mlflow.spanInputs"), attributes.get("mlflow.spanOutputs")
        trace.update_tools(attributes.get("mlflow.chat.tools"))
        return read_generation(inputs, outputs, None, {}, trace)
    return genai.read_span(attributes, events, trace)


def _read_adk_span(span: Json, trace: TraceState) -> Json | None:
    attributes = _read_attributes(span)
    request = decode_if_json(attributes.get("gcp.vertex.agent.llm_request"))
    response = attributes.get("gcp.vertex.agent.llm_response")
    return read_generation(request, response, None, {}, trace) if request else None


def _read_trace_id(span: Json) -> Any:
    context = span.get("context")
    if not isinstance(context, dict):
        context = span
    return pick(context, ("traceId", "trace_id", "traceID"))


def _format_trace_id(trace_id: Any) -> str:
    if isinstance(trace_id, int):
        return f"{trace_id:032x}"  # OpenTelemetry shows an id as 32 hexadecimal digits.
    return str(trace_id)


def _read_end_time(span: Json) -> str:
    time = pick(span, ("endTimeUnixNano", "end_time_unix_nano", "end_time"))
    if isinstance(span.get("startTime"), int) and isinstance(span.get("duration"), int):
        time = span["startTime"] + span["duration"]
    return str(time or "").rjust(_TIME_WIDTH)


def _read_attributes(owner: Json) -> Json:
    """Return the attributes of a span or an event. OTLP has them as a list of typed pairs."""
    if "spanID" in owner:  # Jaeger.
        return {tag["key"]: tag.get("value") for tag in owner.get("tags") or ()}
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
