"""Writes JSON values as text, and gives them a short hash."""

import hashlib
import json
from typing import Any

_FINGERPRINT_LENGTH = 16
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)
_CANONICAL = json.JSONEncoder(sort_keys=True, default=str)


def dump(value: Any) -> str:
    """Return a value as JSON on one line, with Chinese and other scripts left readable."""
    return _ENCODER.encode(value)


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else dump(value)


def fingerprint(value: Any) -> str:
    """Return a short hash that ignores the order of keys.

    Stored ids use it, so it must not change.
    """
    return hashlib.sha256(_CANONICAL.encode(value).encode()).hexdigest()[:_FINGERPRINT_LENGTH]
