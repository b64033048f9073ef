"""Remembers the recent response ids and sessions, so that a label for any other can be reported."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import orjson

from reactune_serve.gateway.expanding import StoredTexts
from reactune_serve.gateway.recent import RecentTable
from reactune_serve.gateway.recording import PATTERN
from reactune_serve.protocols.replies import read_reply

_MAX_IDS = 200_000
_MAX_RECORDING_BYTES = 32 * 2**20


class KnownIds:
    """What this gateway has seen, and what the end of the recording in `folder` holds."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: RecentTable[bool] = RecentTable(_MAX_IDS)
        self._recorded: set[int] | None = None
        self._reading = asyncio.Lock()

    def add(self, field: str, value: str | None) -> None:
        """Remember a value of `field`, which is `response_id` or `session`."""
        if value:
            self._seen.put(hash((field, value)), True)

    async def knows(self, field: str, value: str) -> bool:
        """Return whether a value was seen. The recording is read once, when it is first needed."""
        key = hash((field, value))
        if self._seen.get(key):
            return True
        async with self._reading:
            if self._recorded is None:
                self._recorded = await asyncio.to_thread(_read_recorded, self._folder)
        return key in self._recorded


def _read_recorded(folder: Path) -> set[int]:
    keys = set()
    for texts, line in _last_lines(folder):
        with suppress(ValueError, LookupError, TypeError):  # The first line may be cut.
            record = orjson.loads(line)
            if record["kind"] != "exchange":
                continue
            if "response_parts" in record:
                record = texts.expand(record)
            keys.add(hash(("session", record.get("session"))))
            if reply := read_reply(record["response"]):
                keys.add(hash(("response_id", reply.id)))
    return keys


def _last_lines(folder: Path) -> Iterator[tuple[StoredTexts, bytes]]:
    room = _MAX_RECORDING_BYTES
    for path in sorted(folder.glob(PATTERN), reverse=True):
        with suppress(OSError), path.open("rb") as file:
            size = min(room, file.seek(0, os.SEEK_END))
            file.seek(-size, os.SEEK_END)
            room -= size
            texts = StoredTexts([path])
            yield from ((texts, line) for line in file.read(size).splitlines())
        if not room:
            return
