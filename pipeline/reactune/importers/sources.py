"""Turns what the user named into streams of records: files, folders, globs and datasets."""

import glob
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reactune.config.data import HUB, LogSettings
from reactune.importers import text_logs
from reactune.store import sheets
from reactune.store.entries import Entry, too_long
from reactune.store.records import read_entries
from reactune.store.text import open_text, read_start, suffix_of
from reactune_serve.base.errors import InputError, require_extra
from reactune_serve.gateway.recording import PATTERN

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt", ".log", ".parquet", *sheets.SUFFIXES)
_NOT_LOGS = re.compile(
    r"\.(manifest\.json|rejects\.jsonl)$|^(dataset_info\.json|judge-cache\.jsonl)$"
    r"|^(readme|licen[sc]e|notice)\b",
    re.IGNORECASE,
)
_COLUMNS = ("messages", "conversations", "instruction", "stdout", "text", "request", "traceId")
_LIST_OF_MESSAGES = re.compile(r'\[\s*\{\s*"(?:role|from|content|value)"\s*:')
_JSON = re.compile(r"\{|\[\s*[\[{\]]")


@dataclass(frozen=True)
class LogSource:
    """A file, a dataset, or a folder that the gateway wrote."""

    path: Path
    files: tuple[Path, ...]
    """Empty for a dataset."""
    found: bool = False
    """Whether a folder or a glob led to it, so that it may well be no log."""

    def entries(self, settings: LogSettings) -> Iterator[tuple[Path, Entry]]:
        limit = int(settings.max_record_mb * 2**20)
        if not self.files:
            yield from ((self.path, entry) for entry in _numbered(_dataset(self.path), limit))
        for file in self.files:
            yield from ((file, entry) for entry in _read(file, limit, settings))


def find_sources(paths: Sequence[str | Path], leave_out: Iterable[Path] = ()) -> list[LogSource]:
    skipped = {path.resolve() for path in leave_out}
    sources: dict[Path, LogSource] = {}
    for path in map(Path, paths):
        if path.exists() or not glob.has_magic(str(path)):
            matches = list(_under(path, found=False))
        else:
            globbed = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207  (it may be absolute)
            matches = [source for match in globbed for source in _under(Path(match), found=True)]
        matches = [s for s in matches if not (s.found and s.path.resolve() in skipped)]
        if not matches:
            raise InputError(
                f"{path} holds no log ({', '.join(_SUFFIXES)}) and no recording. Check the path, "
                f"or send an agent through: reactune gateway --record {path}"
            )
        sources |= {source.path.resolve(): source for source in matches}
    return list(sources.values())


def recorded_days(folder: Path) -> list[Path]:
    zipped = (day for day in folder.glob(f"{PATTERN}.gz") if not day.with_suffix("").exists())
    return sorted([*folder.glob(PATTERN), *zipped])


def _under(path: Path, found: bool) -> Iterator[LogSource]:
    saved = (path / "dataset_dict.json", path / "state.json")
    if str(path).startswith(HUB) or (path.is_dir() and saved[0].exists()):
        yield LogSource(path, ())
    elif not path.is_dir():
        if not (found and _NOT_LOGS.search(path.name)):
            yield LogSource(path, (path,), found)
    elif recorded := recorded_days(path):
        yield LogSource(path, tuple(recorded), found)
    elif saved[1].exists() and any(path.glob("*.arrow")):
        yield LogSource(path, ())
    else:
        for child in sorted(path.iterdir()):
            is_folder = child.is_dir() and not child.is_symlink()
            if not child.name.startswith(".") and (is_folder or suffix_of(child) in _SUFFIXES):
                yield from _under(child, found=True)


def _read(path: Path, limit: int, settings: LogSettings) -> Iterator[Entry]:
    with open_text(path), path.open("rb") as file:  # open_text explains a missing file.
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet:
        return _numbered(_parquet(path), limit)
    start = read_start(path).lstrip("\ufeff \t\n")
    if suffix_of(path) in sheets.SUFFIXES:
        columns = [*_COLUMNS, *(field.split(".")[0] for field in settings.fields.values())]
        return _sheet(path, columns, limit)
    if not _JSON.match(start) and text_logs.is_text_log(start):
        return text_logs.read_text_log(path, limit)
    return read_entries(path, limit, flatten=not _LIST_OF_MESSAGES.match(start))


def _sheet(path: Path, columns: list[str], limit: int) -> Iterator[Entry]:
    try:
        for row in sheets.read_sheet(path, columns, columns):
            fits = row.problem or sum(map(len, row.value.values())) <= limit
            yield row if fits else Entry(row.line, problem=too_long(limit))
    except sheets.NoHeaderError:  # A folder of logs may hold other tables.
        yield Entry(1, problem=f"no column is named {' or '.join(columns)}")


def _numbered(rows: Iterable[Any], limit: int) -> Iterator[Entry]:
    """A row's number stands for its line."""
    for number, row in enumerate(rows, start=1):
        source = json.dumps(row, ensure_ascii=False, default=str)
        fits = len(source) <= limit
        yield Entry(number, source=source) if fits else Entry(number, problem=too_long(limit))


def _parquet(path: Path) -> Iterator[Any]:
    require_extra("data", "pyarrow")
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, pre_buffer=False) as file:
            for batch in file.iter_batches(batch_size=256):
                yield from map(_without_padding, batch.to_pylist())
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Export it again.") from None


def _dataset(path: Path) -> Iterator[Any]:
    require_extra("data", "datasets")
    import datasets

    name, _, split = str(path).removeprefix(HUB).lstrip("/").partition(":")
    name, _, subset = name.partition("@")
    try:
        if str(path).startswith(HUB):
            local = str(path).removeprefix(HUB).startswith("/") and Path("/", name).exists()
            loaded = datasets.load_dataset(
                f"/{name}" if local else name, subset or None, split=split or None, streaming=True
            )
        else:
            loaded = datasets.load_from_disk(path)
        for part in loaded.values() if isinstance(loaded, dict) else [loaded]:
            yield from map(_without_padding, part)
    except Exception as error:  # The library has no common base for its errors.
        raise InputError(
            f"{path} cannot be loaded ({str(error).strip().partition(chr(10))[0]}). "
            f"Name a dataset as {HUB}OWNER/NAME[@SUBSET][:SPLIT]."
        ) from None


def _without_padding(value: Any) -> Any:
    """Arrow gives every struct of a column the keys of all the others, as nulls."""
    if isinstance(value, list):
        return [_without_padding(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_padding(item) for key, item in value.items() if item is not None}
    return value
