"""Appends records to one JSONL file a day, which only its owner can read."""

import base64
import fcntl
import os
import re
import time
from collections.abc import Callable, Iterable
from operator import methodcaller
from pathlib import Path

import orjson

from reactune_serve.base.atomic import PRIVATE
from reactune_serve.base.json_values import Json, map_strings
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import SHORTEST_KEY
from reactune_serve.base.versioned import VERSION
from reactune_serve.gateway.compacting import MIN_BODY_LENGTH, Compactor
from reactune_serve.gateway.expanding import BODIES, COMPACT_VERSION
from reactune_serve.protocols.responses import RESPONSES

PATTERN = "traffic-*.jsonl"
"""Matches the files of a recording. The star stands for the date in UTC."""
FORGOTTEN = "forgotten"
"""The kind of the record that `reactune forget` leaves in place of one that it removed."""

_DAY_FILE = re.compile(r"traffic-\d{4}-\d\d-\d\d\.jsonl(?:\.gz)?")
_SECONDS_PER_DAY = 86_400


class Recorder:
    """Writes the recording to `folder`, or nothing if that is None.

    `write` gives a whole line to the kernel before it returns, so `kill -9` cannot lose it.
    """

    def __init__(
        self, folder: Path | None, on_fault: Callable[[], None], compact: bool = True
    ) -> None:
        self._folder = folder
        self._on_fault = on_fault
        self._compacts = compact
        self._compactor = Compactor()
        self._descriptor: int | None = None
        self._day = ""
        self._size = 0
        self.records_written = 0
        self.fault: str | None = None
        """Why the last write failed, if it did."""

    def write(self, kind: str, fields: Json, secret_keys: Iterable[str] = ()) -> bool:
        """Append a record with `secret_keys` hidden. Never raises: False means not stored."""
        if self._folder is None:
            return False
        record = {"version": VERSION, "kind": kind, "at": time.time()} | fields
        try:
            self._append(self._folder, _hide_keys(record, secret_keys))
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

    def _append(self, folder: Path, record: Json) -> None:
        descriptor, line_start = self._lock_todays_file(folder)
        try:
            if self._compacts:
                record = compact_record(record, self._compactor)
            line = line_start + orjson.dumps(record) + b"\n"
            _write_all_or_nothing(descriptor, line)
            self._size += len(line)
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    def _lock_todays_file(self, folder: Path) -> tuple[int, bytes]:
        """Return the open file and what must come before the next line.

        `reactune forget` takes the same lock while it replaces the file.
        """
        today = time.strftime("%Y-%m-%d", time.gmtime())
        while True:
            if self._descriptor is None or self._day != today:
                self.close()
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
                self._descriptor = os.open(folder / PATTERN.replace("*", today), flags, PRIVATE)
                self._day, self._size = today, -1
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            status = os.fstat(self._descriptor)
            if status.st_nlink:
                break
            self.close()
        if status.st_size == self._size:
            return self._descriptor, b""
        # The file is new to us, or someone has changed it. Its texts cannot be referred to.
        self._compactor, self._size = Compactor(), status.st_size
        # A killed process may have left half a line. Do not continue it.
        return self._descriptor, b"\n" if _ends_inside_a_line(self._descriptor) else b""


def compact_record(record: Json, compactor: Compactor) -> Json:
    """Return the record with its long bodies in parts. If they repeat nothing, it is unchanged."""
    # Only the Responses API repeats the prompt and the tools in its reply.
    names = BODIES if record.get("path") == RESPONSES else BODIES[:1]
    compact: Json = {}
    for key, value in record.items():
        if key in names and isinstance(value, str) and len(value) >= MIN_BODY_LENGTH:
            parts = compactor.compact(value)
            if parts != [value]:
                compact["version"] = COMPACT_VERSION
                key, value = f"{key}_parts", parts
        compact[key] = value
    return compact


def delete_old_days(folder: Path, keep_days: int) -> list[Path]:
    """Delete the files of the days that ended more than `keep_days` days ago, and return them."""
    cutoff = time.gmtime(max(time.time() - keep_days * _SECONDS_PER_DAY, 0))
    oldest_kept = PATTERN.replace("*", time.strftime("%Y-%m-%d", cutoff))
    days = [path for path in folder.glob(f"{PATTERN}*") if _DAY_FILE.fullmatch(path.name)]
    old = sorted(path for path in days if path.name < oldest_kept)
    for path in old:
        path.unlink(missing_ok=True)
    return old


def body_field(name: str, body: bytes) -> Json:
    """Return the field that stores a body: as text, or as `NAME_base64` if it is not UTF-8."""
    try:
        return {name: body.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(body).decode()}


def _hide_keys(record: Json, secret_keys: Iterable[str]) -> Json:
    """Hide the keys before a body is cut into parts, since a cut may fall inside one."""
    keys = [key for key in secret_keys if len(key) >= SHORTEST_KEY]
    line = orjson.dumps(record) if keys else b""
    for key in keys:
        if orjson.dumps(key)[1:-1] in line:  # As it appears inside a JSON string.
            record = map_strings(record, methodcaller("replace", key, "[key]"))
    return record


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
