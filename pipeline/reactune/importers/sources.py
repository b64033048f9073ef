"""Finds the log sources behind the files, folders, globs and datasets that the user named."""

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from reactune.config.data import HUB_PREFIX, LogSettings
from reactune.importers import arrow_data, text_logs
from reactune.importers.mapping import FieldPaths
from reactune.store import sheets
from reactune.store.entries import Entry, too_long
from reactune.store.records import read_entries
from reactune.store.text import open_text, read_start, suffix_of
from reactune_serve.base.errors import InputError
from reactune_serve.gateway.recording import PATTERN

_BYTES_PER_MB = 2**20
_PARQUET_SIGNATURE = b"PAR1"
_LOG_SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt", ".log", ".parquet", *sheets.SUFFIXES)
_NOT_A_LOG = re.compile(
    r"\.(manifest\.json|rejects\.jsonl)$|^(dataset_info\.json|(judge-cache|review-labels)\.jsonl)$"
    r"|^~\$|^(readme|licen[sc]e|notice)\b",
    re.IGNORECASE,
)
_LOG_COLUMNS = (
    *("messages", "conversations", "instruction", "stdout", "text", "request", "traceId"),
    *("trace_id", "role", "speaker", "角色", "conversation", "trajectory", "intermediate_steps"),
)
"""A table is a log if it has one of these columns, or one that `logs.fields` names."""
_MESSAGE_LIST_START = re.compile(r'\[\s*\{\s*"(?:role|from|content|value)"\s*:')
_JSON_START = re.compile(r"\{|\[\s*[\[{\]]")


@dataclass(frozen=True)
class LogSource:
    """A log source is one file, one dataset, or one folder that the gateway recorded to."""

    path: Path
    files: tuple[Path, ...]
    """The files to read, in order. A dataset has none."""
    discovered: bool = False
    """True if a folder or a glob led to it. The user did not name it, so it may be no log."""

    @property
    def is_dataset(self) -> bool:
        """Return whether this is a Hugging Face dataset, on the hub or saved in a folder."""
        return not self.files

    def is_recording_folder(self) -> bool:
        """Return whether this is a folder that the gateway recorded to."""
        return not self.is_dataset and self.path.is_dir()

    def read_entries(self, settings: LogSettings) -> Iterator[tuple[Path, Entry]]:
        """Yield each record with the path of its file. Every call reads from the start."""
        max_size = int(settings.max_record_mb * _BYTES_PER_MB)
        if self.is_dataset:
            for entry in arrow_data.read_dataset(self.path, max_size):
                yield self.path, entry
        for file in self.files:
            for entry in _read_file(file, max_size, settings.fields):
                yield file, entry


def find_sources(paths: Sequence[str | Path], leave_out: Iterable[Path] = ()) -> list[LogSource]:
    """Return the log sources that the paths lead to, each once. A path with none is an error.

    A file in `leave_out` is skipped if a folder or a glob leads to it, but not if it is named.
    """
    excluded = {path.resolve() for path in leave_out}
    sources: dict[Path, LogSource] = {}
    for path in map(Path, paths):
        matches = [
            source
            for source in _expand(path)
            if not (source.discovered and source.path.resolve() in excluded)
        ]
        if not matches:
            raise InputError(
                f"{path} holds no log ({', '.join(_LOG_SUFFIXES)}) and no recording. Check the "
                f"path, or send an agent through: reactune gateway --record {path}"
            )
        sources |= {source.path.resolve(): source for source in matches}
    return list(sources.values())


def list_recorded_days(folder: Path) -> list[Path]:
    """Return the gateway's daily files in a folder, oldest first.

    If a day is there both plain and gzipped, only the plain file is returned.
    """
    gzipped = [file for file in folder.glob(f"{PATTERN}.gz") if not file.with_suffix("").exists()]
    return sorted([*folder.glob(PATTERN), *gzipped])


def _expand(path: Path) -> Iterator[LogSource]:
    """Yield the log sources for one path that the user gave, which may be a glob."""
    if path.exists() or not glob.has_magic(str(path)):
        yield from _find_under(path, discovered=False)
        return
    # Path.glob takes no absolute pattern.
    for match in sorted(glob.glob(str(path), recursive=True)):  # noqa: PTH207
        yield from _find_under(Path(match), discovered=True)


def _find_under(path: Path, discovered: bool) -> Iterator[LogSource]:
    """Yield `path` itself if it is a log source, or else the log sources in that folder."""
    if str(path).startswith(HUB_PREFIX) or (
        path.is_dir() and (path / "dataset_dict.json").exists()
    ):
        yield LogSource(path, files=())
    elif not path.is_dir():
        if not (discovered and _NOT_A_LOG.search(path.name)):
            yield LogSource(path, (path,), discovered)
    elif days := list_recorded_days(path):
        yield LogSource(path, tuple(days), discovered)
    elif (path / "state.json").exists() and any(path.glob("*.arrow")):
        yield LogSource(path, files=())  # One split of a saved dataset.
    else:
        for child in sorted(path.iterdir()):
            if _may_hold_logs(child):
                yield from _find_under(child, discovered=True)


def _may_hold_logs(path: Path) -> bool:
    if path.name.startswith("."):
        return False
    is_real_folder = path.is_dir() and not path.is_symlink()
    return is_real_folder or suffix_of(path) in _LOG_SUFFIXES


def _read_file(path: Path, max_size: int, fields: FieldPaths) -> Iterator[Entry]:
    """Read a file as Parquet, a table, a text log or JSON, whichever it is."""
    if _is_parquet(path):
        return arrow_data.read_parquet(path, max_size)
    if suffix_of(path) in sheets.SUFFIXES:
        mapped_columns = [field_path.split(".")[0] for field_path in fields.values()]
        return _read_table(path, [*_LOG_COLUMNS, *mapped_columns], max_size)
    start = read_start(path).lstrip("\ufeff \t\n")
    if not _JSON_START.match(start) and text_logs.is_text_log(start):
        return text_logs.read_text_log(path, max_size)
    # A list of messages is one record. The items of any other list are a record each.
    return read_entries(path, max_size, flatten=not _MESSAGE_LIST_START.match(start))


def _is_parquet(path: Path) -> bool:
    with open_text(path), path.open("rb") as file:  # open_text explains a missing file.
        return file.read(len(_PARQUET_SIGNATURE)) == _PARQUET_SIGNATURE


def _read_table(path: Path, columns: list[str], max_size: int) -> Iterator[Entry]:
    try:
        for row in sheets.read_sheet(path, columns, columns, max_size):
            if row.problem or sum(map(len, row.value.values())) <= max_size:
                yield row
            else:
                yield Entry(row.line, problem=too_long(max_size))
    except sheets.NoHeaderError:  # A folder of logs may hold other tables.
        yield Entry(1, problem=f"no column is named {' or '.join(columns)}")
