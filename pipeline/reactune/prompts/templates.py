"""A template is fixed text with slots. It is stored as one text, with `{{name}}` for each slot."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Template:
    """The fixed pieces of a text, and the name of the slot between each two of them."""

    pieces: tuple[str, ...]
    names: tuple[str, ...]

    @classmethod
    def parse(cls, text: str, slot_names: Collection[str]) -> "Template":
        """Read a stored template. Braces around any other name are fixed text."""
        if not slot_names:
            return cls((text,), ())
        parts = re.split(rf"\{{\{{({'|'.join(map(re.escape, slot_names))})\}}\}}", text)
        return cls(tuple(parts[::2]), tuple(parts[1::2]))

    def __str__(self) -> str:
        rest = zip(self.names, self.pieces[1:], strict=True)
        return self.pieces[0] + "".join(placeholder(name) + piece for name, piece in rest)


def placeholder(name: str) -> str:
    """Return the text that stands for a slot in a stored template."""
    return "{{" + name + "}}"


def split_at(pieces: Sequence[str], text: str) -> list[str] | None:
    """Return what stands between the pieces in `text`, or None if it does not have them all.

    The first piece must start the text, and the last must end it. Each other piece is taken where
    it first occurs. No other place is tried, so the time is linear in the length of the text.
    """
    first, last = pieces[0], pieces[-1]
    if len(pieces) == 1:
        return [] if text == first else None
    start, end = len(first), len(text) - len(last)
    if start > end or not text.startswith(first) or not text.endswith(last):
        return None
    values = []
    for piece in pieces[1:-1]:
        found = text.find(piece, start, end)
        if found < 0:
            return None
        values.append(text[start:found])
        start = found + len(piece)
    return [*values, text[start:end]]
