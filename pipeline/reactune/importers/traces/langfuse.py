"""Reads Langfuse: a downloaded trace, a page of its API, or an export of single observations.

*Observation* is Langfuse's word for a span. One of the type `GENERATION` is a model call.
"""

from collections.abc import Iterator
from typing import Any

from reactune.core.json_values import as_text
from reactune.dialects.messages import RECORD_ERRORS, BadRecordError
from reactune.importers.shapes import decode_if_json
from reactune.importers.traces import genai
from reactune.importers.traces.stitching import TraceState, make_span_error, make_usage
from reactune_serve.base.json_values import Json

NAME = "Langfuse"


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
    for observation in sorted(observations, key=_read_start_time):
        try:
            genai.read_prompt(_read_attributes(observation), trace)
            if observation.get("type") == "GENERATION":
                yield _read_generation(observation, trace) | {"scores": scores}
            elif observation.get("type") == "TOOL":
                trace.add_result(as_text(observation.get("output")))
        except RECORD_ERRORS as error:
            yield make_span_error(observation, error)


def _read_trace_id(record: Json) -> Any:
    return record.get("traceId") or record.get("trace_id")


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
    request = decode_if_json(observation.get("input"))
    response = decode_if_json(observation.get("output"))
    for body in (request, response):
        if isinstance(body, dict):
            _read_prompt(body, trace)
    messages = _read_inputs(request)
    # Langfuse's LangChain handler logs each tool's schema as a message.
    trace.update_tools([message["content"] for message in messages if _is_tool_schema(message)])
    inputs = [message for message in messages if not _is_tool_schema(message)]
    outputs = _read_outputs(response, observation.get("output"))
    counts = decode_if_json(observation.get("usageDetails") or observation.get("usage")) or {}
    usage = make_usage(counts.get("input"), counts.get("output"))
    return trace.make_exchange(inputs, outputs, observation.get("model"), usage)


def _read_prompt(body: Json, trace: TraceState) -> None:
    """Store in `trace` the system prompt and the tools that a request or a response names."""
    if isinstance(body.get("config"), dict):  # Gemini keeps them there.
        body = body | body["config"]
    system = body.get("system") or body.get("instructions") or body.get("system_instruction")
    if system:
        trace.update_system(system)
    trace.update_tools(body.get("tools"))


def _read_inputs(request: Any) -> Any:
    """Return the messages of a generation's input: a request, a list of messages or a text."""
    messages = request
    if isinstance(request, dict):
        messages = request.get("messages") or request.get("contents") or request.get("input")
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    return messages or []


def _is_tool_schema(message: Any) -> bool:
    if not isinstance(message, dict):
        return False
    content = message.get("content")
    return isinstance(content, dict) and bool(content.keys() & {"function", "input_schema"})


def _read_outputs(response: Any, raw_output: Any) -> list[Any]:
    """Return the messages of a generation's output. `raw_output` is `response` before decoding."""
    if isinstance(response, list) and response and all(isinstance(item, dict) for item in response):
        if response[0].keys() & {"role", "call_id", "summary"}:  # Messages, or Responses items.
            return response
        if "type" in response[0]:  # The content blocks of one message.
            return [{"role": "assistant", "content": response}]
    if isinstance(response, dict):
        if "role" in response:
            return [response]
        if response.get("choices"):  # OpenAI's chat API.
            return [response["choices"][0]["message"]]
        if response.get("object") == "response":  # OpenAI's Responses API.
            return list(response["output"])
        if isinstance(response.get("content"), dict) and "parts" in response["content"]:  # Gemini.
            return [response["content"]]
    if isinstance(response, str):
        return [{"role": "assistant", "content": response}]
    if raw_output is None:
        return []
    # Any other JSON is the text of the reply, so it is kept as the model wrote it.
    return [{"role": "assistant", "content": as_text(raw_output)}]
