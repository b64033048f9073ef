"""Reads the rows of Parquet files and Hugging Face datasets, which need the `data` extra."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from reactune.config.data import HUB_PREFIX
from reactune.store.entries import Entry, too_long
from reactune_serve.base.errors import InputError, require_extra

_PARQUET_BATCH_ROWS = 256


def read_parquet(path: Path, max_size: int) -> Iterator[Entry]:
    """Yield a record for each row of a Parquet file. A row's number stands for its line."""
    return _to_entries(_read_parquet_rows(path), max_size)


def read_dataset(path: Path, max_size: int) -> Iterator[Entry]:
    """Yield a record for each row of a dataset. A row's number stands for its line.

    `path` is a saved folder or `hf:OWNER/NAME[@SUBSET][:SPLIT]`. Without a split, all are read.
    """
    return _to_entries(_read_dataset_rows(path), max_size)


def _to_entries(rows: Iterable[Any], max_size: int) -> Iterator[Entry]:
    for number, row in enumerate(rows, start=1):
        text = json.dumps(row, ensure_ascii=False, default=str)
        if len(text) <= max_size:
            yield Entry(number, raw_json=text)
        else:
            yield Entry(number, problem=too_long(max_size))


def _read_parquet_rows(path: Path) -> Iterator[Any]:
    require_extra("data", "pyarrow")
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, pre_buffer=False) as file:
            for batch in file.iter_batches(batch_size=_PARQUET_BATCH_ROWS):
                yield from map(_drop_null_keys, batch.to_pylist())
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Export it again.") from None


def _read_dataset_rows(path: Path) -> Iterator[Any]:
    require_extra("data", "datasets")
    try:
        for split in _load_splits(path):
            yield from map(_drop_null_keys, split)
    except Exception as error:  # The library has no common base for its errors.
        first_line = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{path} cannot be loaded ({first_line}). "
            f"Name a dataset as {HUB_PREFIX}OWNER/NAME[@SUBSET][:SPLIT]."
        ) from None


def _load_splits(path: Path) -> list[Any]:
    import datasets

    if str(path).startswith(HUB_PREFIX):
        name, subset, split = _parse_dataset_name(str(path).removeprefix(HUB_PREFIX))
        loaded = datasets.load_dataset(name, subset, split=split, streaming=True)
    else:
        loaded = datasets.load_from_disk(path)
    if isinstance(loaded, dict):
        return list(loaded.values())
    return [loaded]


def _parse_dataset_name(text: str) -> tuple[str, str | None, str | None]:
    """Split `NAME[@SUBSET][:SPLIT]`. A leading slash is kept only if that local path exists."""
    name, _, split = text.lstrip("/").partition(":")
    name, _, subset = name.partition("@")
    if text.startswith("/") and Path("/", name).exists():
        name = f"/{name}"
    return name, subset or None, split or None


def _drop_null_keys(value: Any) -> Any:
    """Remove Arrow's padding: it gives every struct of a column the others' keys, as nulls."""
    if isinstance(value, list):
        return [_drop_null_keys(item) for item in value]
    if isinstance(value, dict):
        return {key: _drop_null_keys(item) for key, item in value.items() if item is not None}
    return value
