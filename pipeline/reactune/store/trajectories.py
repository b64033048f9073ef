"""Reads and writes files of runs. They are JSONL, and are appended to or written whole."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import ValidationError

from reactune.core.trajectory import Trajectory
from reactune.store.entries import Entry
from reactune.store.records import read_entries
from reactune_serve.base.atomic import atomic_file, make_private, remove_orphans
from reactune_serve.base.errors import InputError, first_problem
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.base.versioned import check_version

_LINE_START = b'{"version":'
_CURRENT_VERSION_START = '{"version":1,'


def read_trajectories(path: str | Path) -> Iterator[Trajectory]:
    """Yield the runs in a file that `collect`, `import` or `curate` wrote."""
    for entry in read_entries(Path(path)):
        yield decode_run(entry, path)


def decode_run(entry: Entry, path: str | Path) -> Trajectory:
    """Return the run that an entry holds. A bad one raises `InputError` with its line in `path`."""
    if entry.raw_json and entry.raw_json.startswith(_CURRENT_VERSION_START):
        with suppress(ValueError):  # The slower way below says what is wrong.
            return Trajectory.model_validate_json(entry.raw_json)
    line, value, problem, *_ = entry.decoded()
    if problem:
        raise InputError(f"{path}:{line}: {problem}. Fix or remove that line.")
    if not is_trajectory(value):
        raise InputError(
            f"{path}:{line}: this is not a Reactune trajectory. "
            f"Convert a log first with: reactune import {path} -o runs.jsonl"
        )
    check_version(value["version"], f"{path}:{line}", "trajectory")
    try:
        return Trajectory.model_validate(value)
    except ValidationError as error:
        raise InputError(
            f"{path}:{line}: {first_problem(error)}. Fix or remove that line."
        ) from None


def is_trajectory(value: Any) -> bool:
    """Return whether a record looks like one of Reactune's runs. Its fields are not validated."""
    return isinstance(value, dict) and "version" in value and "turns" in value


def write_trajectories(path: Path, runs: Iterable[Trajectory]) -> None:
    """Write runs to a file, replacing it atomically."""
    remove_orphans(path)
    with atomic_file(path) as file:
        file.writelines(run.to_line() + "\n" for run in runs)


@contextmanager
def appending(path: Path) -> Iterator[Callable[[Trajectory], None]]:
    """Lock a file, and yield a function that appends one run and flushes it to the disk."""
    with exclusive(path), _open_private(path) as file:
        _repair_last_line(file, path)

        def append(run: Trajectory) -> None:
            file.write(run.to_line().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

        yield append


def _open_private(path: Path) -> BinaryIO:
    make_private(path)
    return path.open("a+b")


def _repair_last_line(file: BinaryIO, path: Path) -> None:
    """Remove a half-written last run, or add the line break that a complete one lacks."""
    file.seek(0)
    last_line = b""
    for line in file:
        last_line = line
    if not last_line or last_line.endswith(b"\n"):
        return
    if _is_half_written(last_line):
        note(f"{path}: dropping the half-written line that an interruption left.")
        file.truncate(file.tell() - len(last_line))
    elif last_line.startswith(_LINE_START):
        file.write(b"\n")
        file.flush()


def _is_half_written(line: bytes) -> bool:
    if not (line.startswith(_LINE_START) or _LINE_START.startswith(line)):
        return False
    try:
        json.loads(line)
    except ValueError:
        return True
    return False
