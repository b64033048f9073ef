"""Reads Langfuse: a downloaded trace, a page of its API, or an export of single observations.

*Observation* is Langfuse's word for a span. One of the type `GENERATION` is a model call.
"""

from collections.abc import Iterator
from typing import Any

from reactune.core.json_values import as_text
from reactune.dialects.messages import RECORD_ERRORS, BadRecordError
from reactune.importers.shapes import decode_if_json
from reactune.importers.shapes.keys import pick_text, plain_fields
from reactune.importers.traces import genai
from reactune.importers.traces.generations import read_generation, read_question, read_usage
from reactune.importers.traces.stitching import TraceState, make_span_error
from reactune_serve.base.json_values import Json

NAME = "Langfuse"

_USAGE_KEYS = ("usagedetails", "providedusagedetails", "usage")


def matches(record: Json) -> bool:
    """Return whether the record is a trace, an observation, or a page of either under `data`."""
    page = record.get("data")
    if isinstance(page, list) and page and isinstance(page[0], dict):
        return matches(page[0])
    if isinstance(record.get("observations"), list) and record.keys() & {"trace", "id"}:
        return True
    return bool(_read_trace_id(record)) and record.keys() >= {"type", "input", "output"}


def split_spans(record: Json) -> list[tuple[Any, Json]] | None:
    """Return each observation after its trace's id, or None if the record holds whole traces."""
    items = record.get("data") or [record]
    if any("observations" in item for item in items):
        return None
    return [(_read_trace_id(item), item) for item in items]


def join_spans(spans: list[Json]) -> Json:
    """Return one trace's observations as a trace, which has the scores of the last of them."""
    trace_id = _read_trace_id(spans[0])
    return {"id": trace_id, "observations": spans, "scores": _list_scores(spans[-1])}


def read_exchanges(record: Json) -> Iterator[Json | BadRecordError]:
    """Yield an exchange record, with its trace's `scores`, for each generation in the record."""
    if "data" in record:
        for item in record["data"]:
            yield from read_exchanges(item)
        return
    header = record.get("trace") or record
    trace = TraceState(str(_read_trace_id(record) or header["id"]))
    observations = [item for item in record.get("observations", [record]) if isinstance(item, dict)]
    scores = {
        score["name"]: score.get("stringValue") or score.get("value")
        for score in _list_scores(header)
    }
    trace.question = read_question(header.get("input"))
    generations = [item for item in observations if item.get("type") == "GENERATION"]
    # The Vercel AI SDK wraps a whole run's model calls in one more generation.
    parent_ids = {str(_read_parent_id(item)) for item in generations if _read_parent_id(item)}
    observations = [item for item in observations if not _is_wrapper(item, parent_ids)]
    for observation in sorted(observations, key=_read_start_time):
        try:
            genai.read_prompt(_read_attributes(observation), trace)
            if observation.get("type") == "GENERATION":
                yield _read_generation(observation, trace) | {"scores": scores}
            elif observation.get("type") == "TOOL":
                trace.add_result(as_text(observation.get("output")))
            else:
                trace.question = trace.question or read_question(observation.get("input"))
        except RECORD_ERRORS as error:
            yield make_span_error(observation, error)


def _read_trace_id(record: Json) -> Any:
    return record.get("traceId") or record.get("trace_id")


def _is_wrapper(observation: Json, parent_ids: set[str]) -> bool:
    return observation.get("type") == "GENERATION" and str(observation.get("id")) in parent_ids


def _read_parent_id(observation: Json) -> Any:
    return observation.get("parentObservationId") or observation.get("parent_observation_id")


def _read_start_time(observation: Json) -> str:
    return str(observation.get("startTime") or observation.get("start_time") or "")


def _list_scores(owner: Json) -> list[Json]:
    return [score for score in owner.get("scores") or () if isinstance(score, dict)]


def _read_attributes(observation: Json) -> Json:
    """Return the OpenTelemetry attributes that Langfuse keeps in an observation's metadata."""
    metadata = decode_if_json(observation.get("metadata"))
    if isinstance(metadata, dict):
        attributes = decode_if_json(metadata.get("attributes"))
        if isinstance(attributes, dict):
            return attributes
    return {}


def _read_generation(observation: Json, trace: TraceState) -> Json:
    # The API writes `usageDetails`, and an export to blob storage `usage_details`.
    fields = plain_fields(observation)
    model = pick_text(fields, ("model", "providedmodelname"))
    usages = (decode_if_json(fields.get(key)) for key in _USAGE_KEYS)
    usage = next(filter(None, map(read_usage, usages)), {})
    return read_generation(observation.get("input"), observation.get("output"), model, usage, trace)
