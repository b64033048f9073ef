"""Files and folders that appear whole or not at all."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO


@contextmanager
def atomic_file(path: Path, mode: int = 0o666) -> Iterator[TextIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.touch(mode)
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_orphans(path: Path) -> None:
    """What a killed process left half written of `path` and its neighbours can be large."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        with suppress(ValueError, OverflowError, PermissionError):
            try:
                os.kill(int(partial.suffixes[-2][1:]), 0)
            except ProcessLookupError:
                partial.unlink(missing_ok=True)


def write_text(path: Path, text: str, mode: int = 0o666) -> None:
    with atomic_file(path, mode) as file:
        file.write(text)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `path` once the block has finished."""
    path = path.resolve()  # A link may lead to a larger disk.
    partial, replaced = path.with_name(f".{path.name}.partial"), set_aside(path)
    restore(path)
    for leftover in (partial, replaced):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        if path.exists():
            path.rename(replaced)
        partial.rename(path)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        restore(path)
        shutil.rmtree(partial, ignore_errors=True)


def set_aside(path: Path) -> Path:
    """Where a folder waits while its successor moves in."""
    path = path.resolve()
    return path.with_name(f".{path.name}.replaced")


def restore(path: Path) -> None:
    """Bring the last folder back, if its successor never arrived."""
    if not path.exists() and set_aside(path).exists():
        set_aside(path).rename(path.resolve())
