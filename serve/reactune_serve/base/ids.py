"""Makes ids for a student's replies and calls, which can later be told from a provider's ids.

An id ends in a checksum, so any gateway recognises it without having stored it.
"""

import re
import secrets
import zlib

_CHECKED_DIGITS = 16
_ID_END = re.compile(rf"([0-9a-f]{{{_CHECKED_DIGITS}}})([0-9a-f]{{8}})")
_SHORTEST = _CHECKED_DIGITS + 8


def new_id(prefix: str, digits: int = 32) -> str:
    """Return `prefix` followed by `digits` hexadecimal digits. There must be at least 24."""
    random_part = secrets.token_hex(digits)[: digits - 8]
    return prefix + random_part + _checksum(random_part[-_CHECKED_DIGITS:])


def is_own_id(value: object) -> bool:
    """Return whether `new_id` made `value`."""
    if not isinstance(value, str):
        return False
    match = _ID_END.fullmatch(value[-_SHORTEST:])
    return match is not None and match[2] == _checksum(match[1])


def _checksum(digits: str) -> str:
    return f"{zlib.crc32(digits.encode()):08x}"
