"""Estimates a number of tokens, for when a server reports none."""

import math
import re

_BYTES_PER_TOKEN = 3
_TOKENS_PER_FILE = 1000
_BASE64_FILE = re.compile(r"(?<![A-Za-z0-9+/=])[A-Za-z0-9+/=]{1000,}")


def estimate_tokens(value: object) -> int:
    """Estimate the tokens in a request or a reply. An inline file counts as a fixed number.

    The value is measured as Python prints it, because JSON may escape Chinese and make it longer.
    """
    text, file_count = _BASE64_FILE.subn("", str(value))
    text_tokens = math.ceil(len(text.encode(errors="replace")) / _BYTES_PER_TOKEN)
    return text_tokens + file_count * _TOKENS_PER_FILE
