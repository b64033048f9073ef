"""Decides from a log's first records what each record is: a run, an exchange or one message."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Literal

from reactune.config.data import LogSettings
from reactune.core.json_values import fingerprint
from reactune.dialects.messages import RECORD_ERRORS
from reactune.importers.forms import chat
from reactune.importers.mapping import builds_messages
from reactune.importers.message_lines import are_messages
from reactune.importers.rebuilding.records import is_gateway_record, is_traffic_record
from reactune.importers.shapes import is_message
from reactune.importers.sources import LogSource
from reactune.importers.traces import find_trace_format
from reactune_serve.base.json_values import Json

Unit = Literal["run", "recorded", "exchange", "message"]
"""A `recorded` record is one that a gateway wrote, and an `exchange` another program's."""

_MAX_RECORDS = 200
_MAX_CHARACTERS = 2**23


def find_unit(source: LogSource, settings: LogSettings) -> Unit:
    """Return what one record of the source is."""
    if source.is_recording_folder():
        return "recorded"
    if builds_messages(settings.fields):
        return "run"  # The user has said how to read each record as a whole run.
    records = _read_first_objects(source, settings)
    first = next(records, None)
    if first is None:
        return "run"
    if is_gateway_record(first):
        return "recorded"
    if is_traffic_record(first) or find_trace_format(first):
        return "exchange"
    if chat.has_reply_beside(first):
        return "exchange" if _has_continuation([first, *records]) else "run"
    if not is_message(first) and chat.matches(first):
        return "run"
    return "message" if are_messages([first, *records]) else "run"


def _read_first_objects(source: LogSource, settings: LogSettings) -> Iterator[Json]:
    size = 0
    for _, entry in islice(source.read_entries(settings), _MAX_RECORDS):
        record = entry.decoded().value
        if isinstance(record, dict):
            yield record
        size += entry.size()
        if size > _MAX_CHARACTERS:
            return


def _has_continuation(records: list[Json]) -> bool:
    """Return whether a record goes on from an earlier one's reply, as in a proxy's log of calls."""
    seen: set[str] = set()
    for record in records:
        with suppress(*RECORD_ERRORS):
            (messages,) = chat.read_conversations(record)
            key = ""
            for message in messages:
                if key in seen:
                    return True
                key = fingerprint([key, message["role"], message["content"]])
            if messages[-1].get("tool_calls") or "Action" in messages[-1]["content"]:
                seen.add(key)
    return False
