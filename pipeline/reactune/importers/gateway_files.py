"""Reads the files of one or several gateways as one recording, with every body whole."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from reactune.config.data import LogSettings
from reactune.importers.rebuilding.records import LocatedRecord, is_gateway_record
from reactune.importers.rejects import Reject
from reactune.importers.sources import LogSource, find_sources
from reactune.store.entries import Entry
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json, too_deep
from reactune_serve.gateway.expanding import StoredTexts


def read_recording(*recordings: str | Path) -> Iterator[Json]:
    """Yield each record of some recordings in the order of time, with its exact bodies.

    Each is a gateway's folder, or a file of one. A damaged line raises `InputError`.
    """
    for item in read_gateway_records(find_sources(recordings), LogSettings()):
        if isinstance(item, Reject):
            raise InputError(f"{item.file}:{item.line}: {item.cause}. Remove that line.")
        yield item[1]


def read_gateway_records(
    sources: Sequence[LogSource], settings: LogSettings
) -> Iterator[LocatedRecord | Reject]:
    """Yield the records of all the sources, merged by time.

    Behind a load balancer, each step of a run may be in another gateway's folder.
    """
    files = [file for source in sources for file in source.files]
    streams = [_read_source(source, files, settings) for source in sources]
    return iter(streams[0] if len(streams) == 1 else heapq.merge(*streams, key=_order))


def _read_source(
    source: LogSource, all_files: list[Path], settings: LogSettings
) -> Iterator[LocatedRecord | Reject]:
    current, texts = None, StoredTexts([])
    for file, entry in source.read_entries(settings):
        if file != current:  # Someone may have dealt one day's lines into several folders.
            same_day = [other for other in all_files if other.name == file.name and other != file]
            current, texts = file, StoredTexts([file, *same_day])
        location = (str(file), entry.line)
        decoded = _decode(entry)
        if decoded.problem:
            yield Reject(*location, decoded.problem, item=entry.item)
            continue
        record = decoded.value
        try:
            if isinstance(record, dict) and is_gateway_record(record):
                record = texts.expand(record)
        except ValueError as error:
            yield Reject(*location, str(error), item=entry.item)
        else:
            yield location, record


def _decode(entry: Entry) -> Entry:
    """Decode a line in the quickest way if it is as a gateway writes it."""
    if entry.raw_json and entry.raw_json.startswith('{"version":'):
        with suppress(ValueError):
            record = orjson.loads(entry.raw_json)
            if not too_deep(record.get("escalation")):
                return Entry(entry.line, record)
    return entry.decoded()


def _order(item: LocatedRecord | Reject) -> tuple[float, bool, int]:
    """Order by time. At one time, a shorter request comes first, and feedback last."""
    record: Any = None if isinstance(item, Reject) else item[1]
    if not isinstance(record, dict) or type(record.get("at")) not in (int, float):
        return 0, False, 0
    return record["at"], record.get("kind") != "exchange", len(str(record.get("request", "")))
