"""Finds out from a server's log why it did not start."""

import re
from collections.abc import Sequence

KnownFailure = tuple[str, str]
"""A regular expression for a line of the log, and the advice for it."""

OUT_OF_MEMORY = (
    r"out of memory|free memory on device|no available memory|available KV cache memory \("
)
_COMMON_FAILURES: list[KnownFailure] = [
    (r"address already in use", "The port is taken. Set serve.port to another."),
    (
        OUT_OF_MEMORY,
        "Memory ran out. Lower serve.max_model_len, or free the device.",
    ),
    (
        r"RepositoryNotFound|GatedRepo|is not a local folder|invalid repository id",
        "The model was not found. Check its name, and log in if it is gated.",
    ),
]
_EXCEPTION_LINE = re.compile(r"\w(Error|Exception): ")
_MAX_QUOTED_LINES = 3
_MAX_QUOTED_CHARS = 400


def explain_failure(log: str, engine_failures: Sequence[KnownFailure] = ()) -> str:
    """Return the likely cause of a failure, with the lines of the log that show it.

    `engine_failures` are tried before the failures that any engine can have. If nothing matches,
    the last exceptions in the log are quoted, or else its last lines.
    """
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    for pattern, advice in (*engine_failures, *_COMMON_FAILURES):
        matches = [line for line in lines if re.search(pattern, line, re.IGNORECASE)]
        if matches:
            return advice + _quote(matches[-1:])
    exceptions = [line for line in lines if _EXCEPTION_LINE.search(line)]
    relevant_lines = exceptions or lines or ["nothing"]
    return "It said:" + _quote(relevant_lines[-_MAX_QUOTED_LINES:])


def _quote(lines: Sequence[str]) -> str:
    return "".join(f"\n  {line[:_MAX_QUOTED_CHARS]}" for line in lines)
