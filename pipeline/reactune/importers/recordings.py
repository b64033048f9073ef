"""Sources that hold exchanges or traces rather than whole runs."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from reactune.config.schema import LogSettings
from reactune.importers.mapping import builds_messages
from reactune.importers.messages import SHAPE_ERRORS, BadRecordError
from reactune.importers.rejects import Reject
from reactune.importers.schemas import listed_functions
from reactune.importers.shapes import plain_messages, text_of, unwrapped
from reactune.importers.sources import Source
from reactune.importers.traces import TRACERS
from reactune.importers.traces.stitching import Traces, usage
from reactune.traffic.records import Place, is_traffic
from reactune.trajectory import Json

_SNIFFED_RECORDS = 20


def holds_exchanges(source: Source, settings: LogSettings) -> bool:
    if source.files and source.path.is_dir():
        return True
    entries = (entry.decoded() for _, entry in islice(source.entries(settings), _SNIFFED_RECORDS))
    first = next((entry.value for entry in entries if isinstance(entry.value, dict)), None)
    if first is None or builds_messages(settings.fields):
        return False
    return is_traffic(first) or any(tracer.matches(first) for tracer in TRACERS)


def read_exchanges(source: Source, settings: LogSettings) -> Iterator[tuple[Place, Any] | Reject]:
    traces = Traces()
    for file, entry in source.entries(settings):
        line, record, problem, _ = entry.decoded()
        try:
            if problem:
                raise BadRecordError(problem)
            found = list(_exchanges(record, traces, settings.score))
        except BadRecordError as error:
            yield Reject(str(file), line, str(error))
        except SHAPE_ERRORS as error:
            yield Reject(str(file), line, f"the record is not as its form has it ({error!r})")
        else:
            yield from (((str(file), line), exchange) for exchange in found)


def _exchanges(record: Any, traces: Traces, score: str | None) -> Iterator[Any]:
    tracers = (tracer for tracer in TRACERS if isinstance(record, dict) and tracer.matches(record))
    if tracer := next(tracers, None):
        for exchange in tracer.exchanges(record, traces):
            yield exchange | {"outcome": exchange.get("scores", {}).get(score)}
    elif is_traffic(record) and "kind" not in record:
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
