"""A record that did not become part of a run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reject:
    file: str
    line: int
    cause: str
    unused: bool = False
    """Nothing is wrong with the record: it holds a reply that its client never used."""
    item: int = 0
    """How many records stand before it on its line."""
