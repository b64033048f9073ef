"""Reads the log sources that hold exchanges or traces rather than whole runs.

Each model call leaves here as an *exchange record*: an object with a `request` and a `response` as
OpenAI's API has them. `rebuilding` then joins these into runs.
"""

import re
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from reactune.config.data import LogSettings
from reactune.dialects.messages import RECORD_ERRORS, BadRecordError, describe_error
from reactune.dialects.native import tool_schema
from reactune.dialects.schemas import listed_functions
from reactune.importers.conversion import find_nested_tools
from reactune.importers.forms import chat
from reactune.importers.outcome_fields import find_outcome
from reactune.importers.rebuilding.records import (
    LocatedRecord,
    Location,
    is_gateway_record,
    is_traffic_record,
)
from reactune.importers.rejects import Reject
from reactune.importers.shapes import decode_if_json, extract_text, to_chat_messages
from reactune.importers.sources import LogSource
from reactune.importers.traces import TraceFormat, find_trace_format
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.anthropic import MESSAGES
from reactune_serve.protocols.chat import CHAT

_ANTHROPIC_STREAM = re.compile(r'"type":\s*"message_start"')
_MAX_OPEN_TRACES = 1000
"""How many traces may wait in memory for more of their spans."""


def read_exchange_records(
    source: LogSource, settings: LogSettings, score_names: set[str]
) -> Iterator[LocatedRecord | Reject]:
    """Yield an exchange record for each model call in the source, and rejects for what is broken.

    Other records, such as the gateway's feedback, pass through unchanged. The names of the traces'
    scores are added to `score_names`.
    """
    for item in _read_with_whole_traces(source, settings):
        if isinstance(item, Reject):
            yield item
            continue
        location, record = item
        try:
            for result in _to_exchange_records(record, settings.score, score_names):
                if isinstance(result, BadRecordError):
                    yield Reject(*location, str(result))
                else:
                    yield location, result
        except RECORD_ERRORS as error:
            yield Reject(*location, describe_error(error))


class _OpenTraces:
    """Gathers the spans of each trace, which an export may list apart and in any order."""

    def __init__(self) -> None:
        self._traces: OrderedDict[tuple[TraceFormat, str], tuple[Location, list[Json]]]
        self._traces = OrderedDict()

    def add(self, trace_format: TraceFormat, trace_id: Any, span: Json, location: Location) -> None:
        """Add a span to its trace. A trace has the location of its first span."""
        key = (trace_format, str(trace_id))
        _, spans = self._traces.setdefault(key, (location, []))
        spans.append(span)
        self._traces.move_to_end(key)

    def close_oldest(self, keep: int) -> Iterator[LocatedRecord]:
        """Yield the traces that have gone longest without a span, until `keep` are left."""
        while len(self._traces) > keep:
            (trace_format, _), (location, spans) = self._traces.popitem(last=False)
            yield location, trace_format.join_spans(spans)


def _read_with_whole_traces(
    source: LogSource, settings: LogSettings
) -> Iterator[LocatedRecord | Reject]:
    """Yield the source's records, with the spans of each trace joined into one record."""
    open_traces = _OpenTraces()
    for file, entry in source.read_entries(settings):
        location = (str(file), entry.line)
        decoded = entry.decoded()
        if decoded.problem:
            yield Reject(*location, decoded.problem, item=entry.item)
            continue
        record = decoded.value
        trace_format = find_trace_format(record)
        if trace_format is None:
            yield location, record
            continue
        try:
            spans = trace_format.split_spans(record)
        except RECORD_ERRORS as error:
            yield Reject(*location, describe_error(error), item=entry.item)
            continue
        if spans is None:  # The record is a whole trace already.
            yield location, record
            continue
        for trace_id, span in spans:
            open_traces.add(trace_format, trace_id, span, location)
        yield from open_traces.close_oldest(keep=_MAX_OPEN_TRACES)
    yield from open_traces.close_oldest(keep=0)


def _to_exchange_records(
    record: Any, score_name: str | None, score_names: set[str]
) -> Iterator[Any]:
    """Yield a record's exchange records, and an error for each span that cannot be read."""
    if trace_format := find_trace_format(record):
        # A later span may still add to an exchange, so the whole trace is read first.
        for result in list(trace_format.read_exchanges(record)):
            if isinstance(result, BadRecordError):
                yield result
            elif "request" in result:
                scores = result.get("scores", {})
                score_names.update(map(str, scores))
                yield result | {"outcome": scores.get(score_name)}
    elif is_traffic_record(record) and not is_gateway_record(record):
        yield _translate_anthropic_exchange(record)
    elif isinstance(record, dict) and not is_gateway_record(record) and chat.matches(record):
        yield _as_exchange(record)
    else:
        yield record


def _as_exchange(record: Json) -> Json:
    """Rewrite a record that has its messages at the top level, and the reply beside them."""
    (messages,) = chat.read_conversations(record)
    if not chat.has_reply_beside(record):
        return {"request": {}, "response": None}
    tools = [tool_schema(tool) for tool in find_nested_tools(record)]
    body = decode_if_json(record.get("response"))
    details = body if isinstance(body, dict) else {}
    found = find_outcome(record)
    return {
        "id": record.get("id"),
        "outcome": None if found.score_path else found.outcome,
        "request": {"model": record.get("model"), "messages": messages[:-1], "tools": tools},
        "response": {
            "id": details.get("id"),
            "choices": [{"message": messages[-1]}],
            "usage": details.get("usage"),
        },
    }


def _translate_anthropic_exchange(record: Json) -> Json:
    """Rewrite an exchange with Anthropic's API as one with OpenAI's. Any other stays as it is.

    Unlike the gateway's protocol, this also reads the steps of tools that the provider ran.
    """
    request, response = decode_if_json(record["request"]), decode_if_json(record["response"])
    if isinstance(response, str) and _ANTHROPIC_STREAM.search(response):
        return record | {"path": MESSAGES}
    if not (isinstance(response, dict) and response.get("role") == "assistant"):
        return record
    if "messages" not in request or not isinstance(response.get("content"), list):
        return record
    system = extract_text(request.get("system"))
    *messages, reply = to_chat_messages([*request["messages"], response])
    if system:
        messages.insert(0, {"role": "system", "content": system})
    functions = listed_functions(request.get("tools") or [])
    finish_reason = "length" if response.get("stop_reason") == "max_tokens" else "stop"
    return record | {
        "path": CHAT,
        "request": {
            "model": request.get("model"),
            "messages": messages,
            "tools": [{"type": "function", "function": function} for function in functions],
        },
        "response": {
            "id": response.get("id"),
            "choices": [{"message": reply, "finish_reason": finish_reason}],
            "usage": response.get("usage"),
        },
    }
