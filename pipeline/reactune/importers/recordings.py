"""Files and folders that hold exchanges rather than whole runs."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from reactune.importers import openinference
from reactune.importers.rejects import Reject
from reactune.store.records import read_entries
from reactune.traffic.records import Place, is_traffic
from reactune_serve.errors import InputError
from reactune_serve.gateway.recording import PATTERN

_SNIFFED_LINES = 20


def files_of(path: Path) -> list[Path]:
    """A file itself, or the files of a recording's folder, oldest first."""
    if not path.is_dir():
        return [path]
    if files := sorted(path.glob(PATTERN)):
        return files
    raise InputError(
        f"{path} holds no recording ({PATTERN}). Name a log file, or send an agent through: "
        f"reactune gateway --record {path}"
    )


def holds_exchanges(path: Path) -> bool:
    if path.is_dir():
        return True
    readable = (e.value for e in islice(read_entries(path), _SNIFFED_LINES) if not e.problem)
    first = next(readable, None)
    return is_traffic(first) or openinference.matches(first)


def read_exchanges(files: Sequence[Path]) -> Iterator[tuple[Place, Any] | Reject]:
    for file in files:
        for entry in read_entries(file):
            place = str(file), entry.line
            if entry.problem:
                yield Reject(*place, entry.problem)
            elif not openinference.matches(entry.value):
                yield place, entry.value
            else:
                try:
                    yield from [(place, record) for record in openinference.exchanges(entry.value)]
                except (LookupError, TypeError, ValueError, AttributeError) as error:
                    yield Reject(*place, f"these are not OpenInference spans ({error!r})")
