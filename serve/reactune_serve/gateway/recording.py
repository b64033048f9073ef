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
from reactune_serve.base.versioned import (
    VERSION,
)

PATTERN = "traffic-*.jsonl"


class Recorder:
    """`write` hands a whole line to the kernel before it returns, so `kill -9` cannot lose it."""

    def __init__(self, folder: Path | None, on_fault: Callable[[], None]) -> None:
        self._folder, self._on_fault = folder, on_fault
        self._file: tuple[str, int] | None = None
        self.written = 0
        self.fault: str | None = None
        """Why the last write failed, if it did."""

    def write(self, kind: str, fields: Json, keys: Iterable[str] = ()) -> bool:
        """Never raises. `keys` are blanked wherever they stand."""
        if self._folder is None:
            return False
        try:
            line = orjson.dumps({"version": VERSION, "kind": kind, "at": time.time()} | fields)
            for key in keys:
                if len(key) >= SHORTEST_KEY:
                    line = line.replace(orjson.dumps(key)[1:-1], b"[key]")
            self._append(self._folder, line + b"\n")
        except (OSError, TypeError) as error:
            if not self.fault:
                note(f"gateway: cannot record in {self._folder} ({error}). Requests still pass.")
            self.fault = getattr(error, "strerror", None) or str(error)
            self._on_fault()
            self.close()
            return False
        self.written, self.fault = self.written + 1, None
        return True

    def close(self) -> None:
        if self._file:
            os.close(self._file[1])
            self._file = None

    def _append(self, folder: Path, line: bytes) -> None:
        day = time.strftime("%Y-%m-%d", time.gmtime())
        if not self._file or self._file[0] != day or not os.fstat(self._file[1]).st_nlink:
            self.close()
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
            self._file = day, os.open(folder / PATTERN.replace("*", day), flags, 0o600)
            size = os.fstat(self._file[1]).st_size
            if size and os.pread(self._file[1], 1, size - 1) != b"\n":
                line = b"\n" + line  # A kill left half a line, which must not swallow this one.
        descriptor, sent = self._file[1], 0
        try:
            while sent < len(line):
                sent += os.write(descriptor, line[sent:])
        except OSError:
            if sent:
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - sent)
            raise


def body_field(name: str, body: bytes) -> Json:
    try:
        return {name: body.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(body).decode()}
