"""Trajectory files: JSONL that is either appended to or written whole."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reactune.core.trajectory import Trajectory
from reactune.store.entries import Entry
from reactune.store.records import read_entries
from reactune_serve.base.atomic import atomic_file, remove_orphans
from reactune_serve.base.errors import InputError, first_problem
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.base.versioned import (
    check_version,
)

_LINE_START = b'{"version":'
_CURRENT = '{"version":1,'


def read_trajectories(path: str | Path) -> Iterator[Trajectory]:
    """Yield the runs in a file that `collect`, `import` or `curate` wrote."""
    for entry in read_entries(Path(path)):
        yield decode_run(entry, path)


def decode_run(entry: Entry, path: str | Path) -> Trajectory:
    if entry.source and entry.source.startswith(_CURRENT):
        with suppress(ValueError):  # The slower way below says what is wrong.
            return Trajectory.model_validate_json(entry.source)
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
    return isinstance(value, dict) and "version" in value and "turns" in value


def write_trajectories(path: Path, runs: Iterable[Trajectory]) -> None:
    remove_orphans(path)
    with atomic_file(path) as file:
        file.writelines(run.to_line() + "\n" for run in runs)


@contextmanager
def appending(path: Path) -> Iterator[Callable[[Trajectory], None]]:
    """Yield a function that puts one run durably at the end of `path`."""
    with exclusive(path), path.open("a+b") as file:
        file.seek(0)
        last = b""
        for last in file:  # noqa: B007
            pass
        if last and not last.endswith(b"\n"):
            if _is_torn(last):
                note(f"{path}: dropping the half-written line that an interruption left.")
                file.truncate(file.tell() - len(last))
            elif last.startswith(_LINE_START):
                file.write(b"\n")
                file.flush()

        def append(run: Trajectory) -> None:
            file.write(run.to_line().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

        yield append


def _is_torn(line: bytes) -> bool:
    if not (line.startswith(_LINE_START) or _LINE_START.startswith(line)):
        return False
    try:
        json.loads(line)
    except ValueError:
        return True
    return False
