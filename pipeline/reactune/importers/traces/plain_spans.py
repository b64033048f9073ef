"""Reads any tool's spans that have a trace's id, a kind, and their inputs and outputs as JSON.

LangSmith calls them runs. They may be listed apart, or nested in their parents.
"""

from collections.abc import Iterator
from typing import Any

from reactune.core.json_values import as_text
from reactune.dialects.messages import RECORD_ERRORS, BadRecordError
from reactune.importers.shapes import decode_if_json
from reactune.importers.shapes.keys import pick, pick_text, plain_fields, plain_name
from reactune.importers.traces.generations import read_generation, read_question, read_usage
from reactune.importers.traces.stitching import TraceState, make_span_error
from reactune_serve.base.json_values import Json

NAME = "LangSmith"

MODEL_KINDS = ("llm", "chatmodel", "generation")
_KIND_KEYS = ("runtype", "spantype")
_LIST_KEYS = ("runs", "child_runs", "children", "spans")


def matches(record: Json) -> bool:
    """Return whether the record is such a span, or has a list of them."""
    return any(map(_is_span, (record, *_list_children(record)[:1])))


def split_spans(record: Json) -> list[tuple[Any, Json]]:
    """Return each span in the record, at any depth, after its trace's id."""
    return list(_flatten(record, None))


def join_spans(spans: list[Json]) -> Json:
    """Return the spans of one trace as a list under `runs`."""
    return {"runs": spans}


def read_exchanges(record: Json) -> Iterator[Json | BadRecordError]:
    """Yield an exchange record for each model call of one trace, in the order of their start."""
    pairs = split_spans(record)
    spans = sorted((plain_fields(span) for _, span in pairs), key=_read_start_time)
    trace = TraceState(str(pairs[0][0]))
    if not any(_read_kind(span) in MODEL_KINDS for span in spans):
        yield from _read_outer_span(spans[0], trace)
        return
    for span in spans:
        try:
            if _read_kind(span) in MODEL_KINDS:
                yield _read_model_call(span, trace)
            elif _read_kind(span) == "tool":
                trace.add_result(as_text(span.get("outputs")))
            else:
                trace.question = trace.question or read_question(span.get("inputs"))
        except RECORD_ERRORS as error:
            yield make_span_error(span, error)


def _is_span(item: Any) -> bool:
    return isinstance(item, dict) and "inputs" in item and bool(_read_kind(plain_fields(item)))


def _list_children(record: Json) -> list[Any]:
    lists = (record.get(key) for key in _LIST_KEYS)
    return next((value for value in lists if value and isinstance(value, list)), [])


def _flatten(record: Json, trace_id: Any) -> Iterator[tuple[Any, Json]]:
    if _is_span(record):
        trace_id = pick(plain_fields(record), ["traceid"]) or trace_id or record.get("id")
        span = {key: value for key, value in record.items() if key not in _LIST_KEYS}
        yield trace_id, span | {"trace_id": trace_id}
    for child in filter(_is_span, _list_children(record)):
        yield from _flatten(child, trace_id)


def _read_kind(span: Json) -> str:
    return plain_name(pick_text(span, _KIND_KEYS))


def _read_start_time(span: Json) -> str:
    return str(pick(span, ("starttime", "dottedorder")) or "")


def _read_model_call(span: Json, trace: TraceState) -> Json:
    extra = decode_if_json(span.get("extra")) or {}
    settings = extra.get("invocation_params") or {}
    trace.update_tools(settings.get("tools"))
    model = settings.get("model") or (extra.get("metadata") or {}).get("ls_model_name")
    return read_generation(span.get("inputs"), span.get("outputs"), model, read_usage(span), trace)


def _read_outer_span(span: Json, trace: TraceState) -> Iterator[Json | BadRecordError]:
    """Read an export of root spans alone. A graph's output holds its whole conversation."""
    outputs = decode_if_json(span.get("outputs"))
    if not (isinstance(outputs, dict) and outputs.get("messages")):
        yield BadRecordError("the trace has no model call; export its child runs too")
        return
    try:
        *history, reply = outputs["messages"]
        yield trace.make_exchange(history, [reply], None, {})
    except RECORD_ERRORS as error:
        yield make_span_error(span, error)
