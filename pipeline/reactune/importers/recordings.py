"""Sources that hold exchanges or traces rather than whole runs."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice
from types import ModuleType
from typing import Any

from reactune.config.data import LogSettings
from reactune.dialects.messages import UNREADABLE, BadRecordError, cause_of
from reactune.dialects.schemas import listed_functions
from reactune.importers.mapping import builds_messages
from reactune.importers.rebuilding.records import Place, is_recorded, is_traffic
from reactune.importers.rejects import Reject
from reactune.importers.shapes import plain_messages, text_of, unwrapped
from reactune.importers.sources import LogSource
from reactune.importers.traces import TRACERS
from reactune.importers.traces.stitching import usage
from reactune_serve.base.json_values import Json

_SNIFFED_RECORDS = 20
_OPEN_TRACES = 1000


def holds_exchanges(source: LogSource, settings: LogSettings) -> bool:
    if source.files and source.path.is_dir():
        return True
    entries = (entry.decoded() for _, entry in islice(source.entries(settings), _SNIFFED_RECORDS))
    first = next((entry.value for entry in entries if isinstance(entry.value, dict)), None)
    if first is None or builds_messages(settings.fields):
        return False
    return is_traffic(first) or _tracer(first) is not None


def read_exchanges(
    source: LogSource, settings: LogSettings
) -> Iterator[tuple[Place, Any] | Reject]:
    for item in _whole_traces(source, settings):
        if isinstance(item, Reject):
            yield item
            continue
        place, record = item
        try:
            for found in _exchanges(record, settings.score):
                broken = isinstance(found, BadRecordError)
                yield Reject(*place, str(found)) if broken else (place, found)
        except UNREADABLE as error:
            yield Reject(*place, cause_of(error))


def _whole_traces(source: LogSource, settings: LogSettings) -> Iterator[tuple[Place, Any] | Reject]:
    """Gathers the spans of a trace, which an export may list apart and in any order."""
    gathered: OrderedDict[tuple[ModuleType, str], tuple[Place, list[Json]]] = OrderedDict()

    def oldest() -> tuple[Place, Json]:
        key, (place, spans) = gathered.popitem(last=False)
        return place, key[0].joined(spans)

    for file, entry in source.entries(settings):
        line, record, problem, *_ = entry.decoded()
        tracer = _tracer(record)
        try:
            if problem:
                raise BadRecordError(problem)
            spans = tracer.loose_spans(record) if tracer else None
        except UNREADABLE as error:
            yield Reject(str(file), line, cause_of(error), item=entry.item)
            continue
        if tracer is None or spans is None:
            yield (str(file), line), record
            continue
        for trace, span in spans:
            key = tracer, str(trace)
            gathered[key] = gathered.pop(key, ((str(file), line), []))
            gathered[key][1].append(span)
        while len(gathered) > _OPEN_TRACES:
            yield oldest()
    while gathered:
        yield oldest()


def _tracer(record: Any) -> ModuleType | None:
    return next((t for t in TRACERS if isinstance(record, dict) and t.matches(record)), None)


def _exchanges(record: Any, score: str | None) -> Iterator[Any]:
    if tracer := _tracer(record):
        for found in tracer.exchanges(record):
            is_exchange = isinstance(found, dict)
            yield found | {"outcome": found.get("scores", {}).get(score)} if is_exchange else found
    elif is_traffic(record) and not is_recorded(record):
        yield _from_anthropic(record) or record
    else:
        yield record


def _from_anthropic(record: Json) -> Json | None:
    request, response = unwrapped(record["request"]), unwrapped(record["response"])
    if not (isinstance(response, dict) and response.get("role") == "assistant"):
        return None
    if "messages" not in request or not isinstance(response.get("content"), list):
        return None
    system = text_of(request.get("system"))
    *messages, reply = plain_messages([*request["messages"], response])
    tools = [{"function": function} for function in listed_functions(request.get("tools") or [])]
    counts = response.get("usage") or {}
    read = [count for key, count in counts.items() if key.endswith("input_tokens") and count]
    ending = "length" if response.get("stop_reason") == "max_tokens" else "stop"
    return record | {
        "request": {
            "model": request.get("model"),
            "messages": [{"role": "system", "content": system}, *messages] if system else messages,
            "tools": [{"type": "function"} | tool for tool in tools],
        },
        "response": {
            "id": response.get("id"),
            "choices": [{"message": reply, "finish_reason": ending}],
            "usage": usage(sum(read), counts.get("output_tokens")),
        },
    }
