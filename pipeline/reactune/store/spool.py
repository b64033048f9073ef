"""A temporary file for a stage that must read all its runs before it writes any."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO


@contextmanager
def spool(output: Path) -> Iterator[TextIO]:
    """Yield a temporary text file in the folder of `output`.

    The file has no name, so it disappears even if the process is killed.
    """
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n", dir=output.parent) as file:
        yield file
