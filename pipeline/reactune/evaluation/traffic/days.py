"""Opens one day of a recording by its name, which stays the same if the day is gzipped."""

import gzip
import threading
from functools import lru_cache
from io import BufferedIOBase
from pathlib import Path

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.expanding import StoredTexts

_OPEN_DAYS = 8
_TEXTS_LOCK = threading.Lock()


def find_day(folder: Path, day: str) -> Path:
    """Return the day's plain file, or else the name of its gzipped one."""
    return folder / day if (folder / day).exists() else folder / f"{day}.gz"


def open_day(folder: Path, day: str) -> BufferedIOBase:
    """Open the day for reading its lines."""
    path = find_day(folder, day)
    return path.open("rb") if path.name == day else gzip.open(path)


def expand_record(folder: Path, day: str, record: Json) -> Json:
    """Return a record of the day with its whole bodies. A damaged one raises `ValueError`."""
    path = find_day(folder, day).absolute()
    with _TEXTS_LOCK:
        try:
            return _texts_of(path).expand(record)
        except ValueError:  # `forget` may have written the file anew.
            _texts_of.cache_clear()
            return _texts_of(path).expand(record)


@lru_cache(maxsize=_OPEN_DAYS)
def _texts_of(path: Path) -> StoredTexts:
    return StoredTexts([path])
