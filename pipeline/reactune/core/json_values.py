"""Writes JSON values as text, and gives them a short hash."""

import hashlib
import json
from typing import Any

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)
_CANONICAL = json.JSONEncoder(sort_keys=True, default=str)


def dump(value: Any) -> str:
    """JSON on one line, with Chinese and other scripts left readable."""
    return _ENCODER.encode(value)


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else dump(value)


def fingerprint(value: Any) -> str:
    """A short hash that ignores the order of keys. Stored ids use it, so it must not change."""
    return hashlib.sha256(_CANONICAL.encode(value).encode()).hexdigest()[:16]
