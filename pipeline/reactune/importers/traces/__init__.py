"""Reads the exports of tracing tools. The layout of each tool's export is a *trace format*.

A trace is the record of one run, and a span is one operation in it. Each span of a model call
becomes an exchange record, whose session is the id of its trace.

To add a trace format, write a module in this folder with the members that `TraceFormat` describes.
Then import it below and add it to `TRACE_FORMATS`.
"""

from collections.abc import Iterator
from typing import Any, Protocol

from reactune.dialects.messages import BadRecordError
from reactune.importers.traces import langfuse, plain_spans, spans
from reactune_serve.base.json_values import Json


class TraceFormat(Protocol):
    """A trace format is a module with these members."""

    NAME: str
    """What users call the format. It is listed in the error about a file that holds no run."""

    def matches(self, record: Json, /) -> bool:
        """Return whether the record is in this format. This must not raise for any JSON object."""

    def split_spans(self, record: Json, /) -> list[tuple[Any, Json]] | None:
        """Return the record's spans, each after its trace's id, or None if it has whole traces."""

    def join_spans(self, spans: list[Json], /) -> Json:
        """Return the spans of one trace as one record that `matches` accepts."""

    def read_exchanges(self, record: Json, /) -> Iterator[Json | BadRecordError]:
        """Yield an exchange record for each model call of a whole trace, in the order of time.

        `stitching.TraceState` builds these records. For a span that cannot be read, yield the error
        and go on, so that the other spans are not lost.
        """


TRACE_FORMATS: tuple[TraceFormat, ...] = (
    spans,
    langfuse,
    plain_spans,
)


def find_trace_format(record: Any) -> TraceFormat | None:
    """Return the first trace format that matches the record, or None if there is none."""
    if isinstance(record, dict):
        for trace_format in TRACE_FORMATS:
            if trace_format.matches(record):
                return trace_format
    return None
