"""Keeps API keys out of everything that is stored or printed."""

import os

from reactune_serve.base.errors import InputError

STUDENT_KEY_ENV = "VLLM_API_KEY"
"""vLLM demands this key if it is set, so every request to a student's server carries it."""
SHORTEST_KEY = 8  # Replacing a placeholder key such as "x" or "EMPTY" would damage ordinary text.
_known: set[str] = set()


def read_key(variable: str) -> str | None:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"${variable} holds characters that no API key has. Set it again.")
    remember(key)
    return key or None


def remember(*keys: str) -> None:
    _known.update(key for key in keys if len(key) >= SHORTEST_KEY)


def known_keys() -> tuple[str, ...]:
    return tuple(sorted(_known))


def scrub(text: str) -> str:
    for key in _known:
        text = text.replace(key, "[key]")
    return text
