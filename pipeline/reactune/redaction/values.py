"""Describes a sensitive value, and prepares a text for the modules that find such values.

Each of their patterns is anchored and bounded, so the time is linear in the length of the text.
"""

import re
from typing import NamedTuple

from reactune.config.data import SensitiveKind

_OTHER_SEPARATORS = dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " ") | {"\u2011": "-"}
_JSON_ESCAPE = re.compile(r'(?<!\\)\\++(?:u[0-9a-fA-F]{4}|[nrtbf]|(?="))')


class SensitiveValue(NamedTuple):
    """A sensitive value is a piece of text that must be replaced wherever it occurs."""

    kind: SensitiveKind
    text: str
    prefix_length: int = 0
    """How many leading characters say what kind of key it is, such as `sk-`. They are kept."""
    is_harmless: bool = False
    """True if it has the form of a sensitive value, but its context shows that it is none."""


def blank_escapes(text: str) -> str:
    """Replace the escapes of JSON that is nested in a string with as many spaces.

    Typographic spaces and hyphens become plain ones too.

    Values are searched for in the result, so that no escape is taken for part of one and changed.
    """
    text = _with_plain_separators(text)
    if "\\" not in text:
        return text
    return _JSON_ESCAPE.sub(lambda match: " " * len(match[0]), text)


def _with_plain_separators(text: str) -> str:
    if not text.isascii():
        for separator, plain in _OTHER_SEPARATORS.items():
            text = text.replace(separator, plain)
    return text
