"""Splits the text of a JSON object or list into its members, and keeps their spelling."""

import json
import re
from typing import Any, NamedTuple

_DECODER = json.JSONDecoder()
_PUNCTUATION = re.compile(r"[ \t\r\n,:]*")


class Member(NamedTuple):
    """One entry of an object, or one item of a list."""

    key: str | None
    """It is None for an item of a list."""
    value: Any
    text: str
    """The value as it is written."""
    before: str
    """The comma and the white space that come before the member."""
    label: str
    """The key and the colon as they are written."""


def split_members(text: str) -> list[Member]:
    """Return the members of a valid JSON value. A value that is no object or list has none."""
    if text[0] not in "{[":
        return []
    members = []
    end = 1
    while (start := _next_value(text, end)) < len(text) - 1:
        before, key, value_start = text[end:start], None, start
        if text[0] == "{":
            key, key_end = _DECODER.raw_decode(text, start)
            value_start = _next_value(text, key_end)
        value, end = _DECODER.raw_decode(text, value_start)
        members.append(Member(key, value, text[value_start:end], before, text[start:value_start]))
    return members


def with_members(text: str, members: list[Member]) -> str:
    """Return the object or list `text` with other members, of which there is at least one."""
    first, *others = members
    opening = text[: _next_value(text, 1)]
    closing = text[len(text[:-1].rstrip()) :]
    rest = "".join(member.before + member.label + member.text for member in others)
    return opening + first.label + first.text + rest + closing


def _next_value(text: str, position: int) -> int:
    skipped = _PUNCTUATION.match(text, position)
    return skipped.end() if skipped else position
