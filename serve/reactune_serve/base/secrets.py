"""Keeps API keys out of everything that is stored or printed."""

import os

from reactune_serve.base.errors import InputError

STUDENT_KEY_ENV = "VLLM_API_KEY"
"""vLLM demands this key if it is set, so every request to a student's server carries it."""
SHORTEST_KEY = 8
"""Shorter keys are not hidden: replacing a placeholder such as "x" or "EMPTY" would damage text."""

_known_keys: set[str] = set()


def read_key(variable: str) -> str | None:
    """Read a key from an environment variable and remember it. Returns None if it is unset."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"${variable} holds characters that no API key has. Set it again.")
    remember(key)
    return key or None


def remember(*keys: str) -> None:
    """Add `keys` to those that `scrub` hides."""
    _known_keys.update(key for key in keys if len(key) >= SHORTEST_KEY)


def known_keys() -> tuple[str, ...]:
    """Return every key that this process has remembered, in sorted order."""
    return tuple(sorted(_known_keys))


def scrub(text: str) -> str:
    """Replace every remembered key in `text` with `[key]`."""
    for key in _known_keys:
        text = text.replace(key, "[key]")
    return text
