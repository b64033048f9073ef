"""Streams the records of a JSON list, or of JSON values that span lines.

Streaming parsers give no lines and cannot go on after a broken record, so this frames each one.
"""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from reactune.store.entries import Entry, syntax_problem, too_long

_CHUNK = 1 << 16
_BETWEEN = re.compile(r"[\s,\ufeff\x1a]*")
_OPENER = re.compile(r'(\{\s{0,200}")[^"\n]{0,200}"')
_LONGEST_OPENER = 512
_DECODER = json.JSONDecoder(strict=False)


def read_document(file: TextIO, limit: int, flatten: bool) -> Iterator[Entry]:
    """With `flatten`, each item of a top-level list is a record."""
    window, in_list, entry = _Window(file), False, Entry(0)
    while window.skip_gap():
        if flatten and window.text[window.at] == ("]" if in_list else "["):
            in_list = not in_list
            window.move(window.at + 1)
            continue
        last, entry = entry, window.take(limit)
        entry = entry._replace(item=last.item + 1) if entry.line == last.line else entry
        yield entry
        if entry.problem and not window.skip_record():
            return
    if in_list:
        yield Entry(window.line, problem="the list has no closing ], as if the file was cut short")


class _Window:
    def __init__(self, file: TextIO) -> None:
        self._file, self.text, self.at, self.line = file, "", 0, 1
        self._last_good = ""

    def move(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def skip_gap(self) -> bool:
        while gap := _BETWEEN.match(self.text, self.at):
            self.move(gap.end())
            if self.at < len(self.text):
                return True
            if not self._read_more():
                break
        return False

    def take(self, limit: int) -> Entry:
        while True:
            try:
                end = _DECODER.raw_decode(self.text, self.at)[1]
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos >= len(self.text) - 16
                if cut and len(self.text) - self.at > limit:
                    return Entry(self.line, problem=too_long(limit))
                if cut and self._read_more():
                    continue
                line = self.line + self.text.count("\n", self.at, error.pos)
                return Entry(line, problem=f"this is not valid JSON ({error.msg})")
            except (RecursionError, ValueError) as error:
                return Entry(self.line, problem=syntax_problem(error))
            if end - self.at > limit:
                return Entry(self.line, problem=too_long(limit))
            entry = Entry(self.line, source=self.text[self.at : end])
            self._last_good = self.text[self.at : min(end, self.at + _LONGEST_OPENER)]
            self.move(end)
            return entry

    def skip_record(self) -> bool:
        """Move to where a record opens as this one does, or after junk as the last good one did:
        with the same indent or, if it has none, with the same first key or on a new line."""
        opener = _OPENER.match(self.text, self.at) or _OPENER.match(self._last_good)
        if opener and "\n" in opener[1]:
            opening = re.compile(re.escape(opener[1]))
        else:
            opening = re.compile(rf"(?<=\n)\{{|{re.escape(opener[0] if opener else '{')}")
        self.move(self.at + 1)
        if self.at > _CHUNK:  # A decoding error counts lines from the start of the text.
            self.text, self.at = self.text[self.at :], 0
        while not (found := opening.search(self.text, self.at)):
            self.move(max(self.at, len(self.text) - _LONGEST_OPENER))
            if not self._read_more():
                return False
        self.move(found.start())
        return True

    def _read_more(self) -> bool:
        more = self._file.read(max(_CHUNK, len(self.text) - self.at))
        self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)
