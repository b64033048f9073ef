"""Appends records to one JSONL file a day, which only its owner can read."""

import base64
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import orjson

from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import SHORTEST_KEY
from reactune_serve.base.versioned import VERSION

PATTERN = "traffic-*.jsonl"
"""Matches the files of a recording. The star stands for the date in UTC."""


class Recorder:
    """Writes the recording to `folder`, or nothing if that is None.

    `write` gives a whole line to the kernel before it returns, so `kill -9` cannot lose it.
    """

    def __init__(self, folder: Path | None, on_fault: Callable[[], None]) -> None:
        self._folder = folder
        self._on_fault = on_fault
        self._descriptor: int | None = None
        self._day = ""
        self.records_written = 0
        self.fault: str | None = None
        """Why the last write failed, if it did."""

    def write(self, kind: str, fields: Json, secret_keys: Iterable[str] = ()) -> bool:
        """Append a record with `secret_keys` hidden. Never raises: False means not stored."""
        if self._folder is None:
            return False
        try:
            line = orjson.dumps({"version": VERSION, "kind": kind, "at": time.time()} | fields)
            self._append(self._folder, _hide_keys(line, secret_keys) + b"\n")
        except (OSError, TypeError) as error:
            if not self.fault:
                note(f"gateway: cannot record in {self._folder} ({error}). Requests still pass.")
            self.fault = getattr(error, "strerror", None) or str(error)
            self._on_fault()
            self.close()
            return False
        self.records_written += 1
        self.fault = None
        return True

    def close(self) -> None:
        """Close the day's file. The next write opens it again."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _append(self, folder: Path, line: bytes) -> None:
        today = time.strftime("%Y-%m-%d", time.gmtime())
        if self._descriptor is None or self._day != today or _is_deleted(self._descriptor):
            self.close()
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
            self._descriptor = os.open(folder / PATTERN.replace("*", today), flags, 0o600)
            self._day = today
            if _ends_inside_a_line(self._descriptor):
                line = b"\n" + line  # A killed process left half a line. Do not continue it.
        _write_all_or_nothing(self._descriptor, line)


def body_field(name: str, body: bytes) -> Json:
    """Return the field that stores a body: as text, or as `NAME_base64` if it is not UTF-8."""
    try:
        return {name: body.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(body).decode()}


def _hide_keys(line: bytes, secret_keys: Iterable[str]) -> bytes:
    for key in secret_keys:
        if len(key) >= SHORTEST_KEY:
            escaped_key = orjson.dumps(key)[1:-1]  # As it appears inside a JSON string.
            line = line.replace(escaped_key, b"[key]")
    return line


def _is_deleted(descriptor: int) -> bool:
    return os.fstat(descriptor).st_nlink == 0


def _ends_inside_a_line(descriptor: int) -> bool:
    size = os.fstat(descriptor).st_size
    return size > 0 and os.pread(descriptor, 1, size - 1) != b"\n"


def _write_all_or_nothing(descriptor: int, line: bytes) -> None:
    """Append `line`. If the disk fills up halfway, remove the part that was written."""
    written = 0
    try:
        while written < len(line):
            written += os.write(descriptor, line[written:])
    except OSError:
        if written:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
        raise
