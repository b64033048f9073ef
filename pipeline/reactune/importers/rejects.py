"""Describes a record that did not become part of a run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reject:
    """A reject says where a record is and why it was left out. It is a row of the rejects file."""

    file: str
    line: int
    cause: str
    unused: bool = False
    """True if nothing is wrong with the record, but its client never used the reply in it."""
    item: int = 0
    """How many records stand before this one on its line."""


UNMATCHED_REPLY = "the reply that it labels is not in this log"
UNMATCHED_SESSION = "the session that it labels is not in this log"
