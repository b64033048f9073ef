"""Streams the records of a JSON list, or of JSON values that span lines.

Streaming parsers give no line numbers and cannot continue after a broken record. So this module
finds the start and the end of each record itself.
"""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from reactune.store.entries import Entry, syntax_problem, too_long

_CHUNK = 1 << 16
_SEPARATORS = re.compile(r"[\s,\ufeff\x1a]*")
_RECORD_START = re.compile(r'(?P<before_key>\{\s{0,200}")[^"\n]{0,200}"')
_LONGEST_RECORD_START = 512
_NEAR_END = 16
"""An error this close to the end of the buffer may only mean that a token is not fully read."""
_DECODER = json.JSONDecoder(strict=False)


def read_document(file: TextIO, limit: int, flatten: bool) -> Iterator[Entry]:
    """Yield the records of a file without decoding them, and continue after a broken one.

    With `flatten`, each item of a top-level list is a record.
    """
    buffer = _Buffer(file)
    in_list = False
    previous = Entry(0)
    while buffer.skip_separators():
        list_bracket = "]" if in_list else "["
        if flatten and buffer.text[buffer.position] == list_bracket:
            in_list = not in_list
            buffer.move_to(buffer.position + 1)
            continue
        entry = buffer.read_record(limit)
        if entry.line == previous.line:
            entry = entry._replace(item=previous.item + 1)
        yield entry
        if entry.problem and not buffer.skip_record():
            return
        previous = entry
    if in_list:
        yield Entry(buffer.line, problem="the list has no closing ], as if the file was cut short")


class _Buffer:
    """The part of a file that is in memory, with the current position and its line number."""

    def __init__(self, file: TextIO) -> None:
        self.text = ""
        self.position = 0
        self.line = 1
        self._file = file
        self._last_good_start = ""

    def move_to(self, position: int) -> None:
        self.line += self.text.count("\n", self.position, position)
        self.position = position

    def skip_separators(self) -> bool:
        """Move to the next record, and return whether there is one."""
        while separators := _SEPARATORS.match(self.text, self.position):
            self.move_to(separators.end())
            if self.position < len(self.text):
                return True
            if not self._read_more():
                break
        return False

    def read_record(self, limit: int) -> Entry:
        """Return the record at the current position, and move past it if it is valid."""
        while True:
            try:
                _, end = _DECODER.raw_decode(self.text, self.position)
            except json.JSONDecodeError as error:
                near_end = error.pos >= len(self.text) - _NEAR_END
                needs_more = near_end or error.msg.startswith("Unterminated")
                if needs_more and len(self.text) - self.position > limit:
                    return Entry(self.line, problem=too_long(limit))
                if needs_more and self._read_more():
                    continue
                line = self.line + self.text.count("\n", self.position, error.pos)
                return Entry(line, problem=f"this is not valid JSON ({error.msg})")
            except (RecursionError, ValueError) as error:
                return Entry(self.line, problem=syntax_problem(error))
            if end - self.position > limit:
                return Entry(self.line, problem=too_long(limit))
            source = self.text[self.position : end]
            entry = Entry(self.line, raw_json=source)
            self._last_good_start = source[:_LONGEST_RECORD_START]
            self.move_to(end)
            return entry

    def skip_record(self) -> bool:
        """Move from a broken record to the next one, and return whether there is one."""
        pattern = self._next_record_pattern()
        self.move_to(self.position + 1)
        if self.position > _CHUNK:  # A decoding error counts lines from the start of the text.
            self.text = self.text[self.position :]
            self.position = 0
        while not (match := pattern.search(self.text, self.position)):
            self.move_to(max(self.position, len(self.text) - _LONGEST_RECORD_START))
            if not self._read_more():
                return False
        self.move_to(match.start())
        return True

    def _next_record_pattern(self) -> re.Pattern[str]:
        """Return a pattern for a record that starts like the current one.

        If the current text is no record at all, the last good record is used. A similar record
        has the same indent. Without an indent, it has the same first key or starts a line.
        """
        start = _RECORD_START.match(self.text, self.position)
        if not start:
            start = _RECORD_START.match(self._last_good_start)
        if not start:
            return re.compile(r"\{")
        if "\n" in start["before_key"]:
            return re.compile(re.escape(start["before_key"]))
        return re.compile(r"(?<=\n)\{|" + re.escape(start[0]))

    def _read_more(self) -> bool:
        more = self._file.read(max(_CHUNK, len(self.text) - self.position))
        self.text = self.text[self.position :] + more
        self.position = 0
        return bool(more)
