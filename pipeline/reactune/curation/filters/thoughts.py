"""A filter for thoughts that are too long or that repeat themselves."""

import zlib

from reactune.core.trajectory import Trajectory

_MIN_BYTES_TO_REPEAT = 200
_MAX_COMPRESSION_RATIO = 4
"""Normal prose of this length compresses about two to one. Repeated text compresses far more."""


def runaway_thought(run: Trajectory, max_chars: int) -> None:
    """Mask each step whose thought is longer than `max_chars`, or repeats itself."""
    for step in run.steps:
        if len(step.thought) > max_chars or _is_repetitive(step.thought):
            step.mask("runaway_thought")


def _is_repetitive(thought: str) -> bool:
    data = thought.encode()
    if len(data) <= _MIN_BYTES_TO_REPEAT:
        return False
    return len(data) > _MAX_COMPRESSION_RATIO * len(zlib.compress(data))
