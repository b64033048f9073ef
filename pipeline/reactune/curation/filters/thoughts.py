"""Thoughts that go on and on, or round and round."""

import zlib

from reactune.core.trajectory import Trajectory

_LONG_ENOUGH_TO_REPEAT = 200
_REPETITIVE = 4
"""Prose of this length compresses about two to one."""


def runaway_thought(run: Trajectory, limit: int) -> None:
    for step in run.steps:
        if len(step.thought) > limit or _repeats(step.thought.encode()):
            step.mask("runaway_thought")


def _repeats(text: bytes) -> bool:
    return len(text) > _LONG_ENOUGH_TO_REPEAT and len(text) > _REPETITIVE * len(zlib.compress(text))
