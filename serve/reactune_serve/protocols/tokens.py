"""A count of tokens for when a server reports none."""

import re

_BYTES_PER_TOKEN = 3
_TOKENS_PER_FILE = 1000
_INLINE_FILE = re.compile(r"(?<![A-Za-z0-9+/=])[A-Za-z0-9+/=]{1000,}")


def estimate(value: object) -> int:
    """Tokens in a request or reply. It is counted as text, since JSON may escape Chinese."""
    text, files = _INLINE_FILE.subn("", str(value))
    return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN) + files * _TOKENS_PER_FILE
