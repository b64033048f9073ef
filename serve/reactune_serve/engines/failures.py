"""Finds out from a server's log why it did not start."""

import re
from collections.abc import Sequence

KnownFailure = tuple[str, str]
"""A regular expression for a line of the log, and the advice for it."""

_OF_ANY_ENGINE: list[KnownFailure] = [
    (r"address already in use", "The port is taken. Set serve.port to another."),
    (
        r"out of memory|free memory on device|no available memory|available KV cache memory \(",
        "Memory ran out. Lower serve.max_model_len, or free the device.",
    ),
    (
        r"RepositoryNotFound|GatedRepo|is not a local folder|invalid repository id",
        "The model was not found. Check its name, and log in if it is gated.",
    ),
]


def explain_failure(log: str, known: Sequence[KnownFailure] = ()) -> str:
    """The likely cause, with the lines that show it. `known` adds one engine's own failures."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    for pattern, advice in (*known, *_OF_ANY_ENGINE):
        if shown := [line for line in lines if re.search(pattern, line, re.IGNORECASE)]:
            return f"{advice}\n  {shown[-1][:400]}"
    errors = [line for line in lines if re.search(r"\w(Error|Exception): ", line)]
    last = (errors or lines)[-3:] or ["nothing"]
    return "It said:\n  " + "\n  ".join(line[:400] for line in last)
