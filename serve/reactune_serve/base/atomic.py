"""Writes files and folders so that they appear whole or not at all."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

PRIVATE = 0o600
"""The mode of a file that may hold what users wrote. Only its owner can read it."""


@contextmanager
def atomic_path(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield an empty file's path. It replaces `path` if the block finishes without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.touch(mode)
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_file(path: Path, mode: int = PRIVATE) -> Iterator[TextIO]:
    """Yield a text file that replaces `path` once the block has finished without an error.

    It is private unless told otherwise, since even redacted runs hold names and addresses.
    """
    with (
        atomic_path(path, mode) as partial,
        partial.open("w", encoding="utf-8", newline="\n") as file,
    ):
        yield file
        file.flush()
        os.fsync(file.fileno())


def make_private(path: Path) -> None:
    """Create a file that only its owner can read, or make an existing one so."""
    if not path.exists():
        path.touch(PRIVATE)
    elif path.stat().st_mode & 0o077:
        with suppress(PermissionError):  # It is someone else's.
            path.chmod(PRIVATE)


def remove_orphans(path: Path) -> None:
    """Delete what dead processes left half written of `path` and of files named `path.*`.

    Such files can be large. The partial file of a process that still runs is kept.
    """
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        with suppress(ValueError, OverflowError, PermissionError):
            writer_pid = int(partial.suffixes[-2].removeprefix("."))
            try:
                os.kill(writer_pid, 0)  # Signal 0 only checks that the process exists.
            except ProcessLookupError:
                partial.unlink(missing_ok=True)


def write_text(path: Path, text: str, mode: int = 0o666) -> None:
    """Replace the file at `path` with `text` in one step."""
    with atomic_file(path, mode) as file:
        file.write(text)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `path` once the block has finished."""
    path = path.resolve()  # Write where a link points, because that may be a larger disk.
    partial = path.with_name(f".{path.name}.partial")
    replaced = backup_path(path)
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


def backup_path(path: Path) -> Path:
    """Return the path at which the old folder is kept while `atomic_folder` replaces it."""
    path = path.resolve()
    return path.with_name(f".{path.name}.replaced")


def restore(path: Path) -> None:
    """Move the old folder back to `path`, if a replacement was interrupted halfway."""
    if not path.exists() and backup_path(path).exists():
        backup_path(path).rename(path.resolve())
