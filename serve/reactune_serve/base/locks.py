"""Makes sure that only one process at a time writes a file or a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from reactune_serve.base.atomic import PRIVATE
from reactune_serve.base.errors import InputError


@contextmanager
def exclusive(path: Path, wait_s: float = 0) -> Iterator[None]:
    """Lock `path` for the block. Raises `InputError` if it is still locked after `wait_s`."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.parent / f".{target.name}.lock", mode=PRIVATE)
    try:
        lock.acquire(timeout=wait_s)
    except Timeout:
        raise InputError(
            f"Another Reactune process is writing {path}. Wait for it, or choose another output."
        ) from None
    try:
        yield
    finally:
        lock.release()
