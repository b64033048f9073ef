"""A scratch file beside an output, for a stage that must see all its runs before it writes any."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO


@contextmanager
def spool(output: Path) -> Iterator[TextIO]:
    """It has no name, so not even a kill leaves it behind."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n", dir=output.parent) as file:
        yield file
