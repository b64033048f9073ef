"""Writes a body as pieces of new text, and references to text that the file already has.

Each request repeats the prompt, the tools and the history. A reference names a stored text by its
hash, and not by its place, so lines can be moved or joined with those of other files.
"""

import base64
import hashlib
import re
from collections import deque
from typing import Any, NamedTuple

Part = str | list[Any]
"""New text, `[name]` for all of a stored text, or `[name, start, length]` for some of it."""

MIN_BODY_LENGTH = 1024
"""A shorter body is stored whole, and nothing refers to it."""

_MIN_PIECE_LENGTH = 128
_MAX_PIECE_LENGTH = 4096
_LIST_END = "}]"
_PIECE_END = re.compile(r"\}(?=,)|\\n")
"""The end of a message or a tool, or of a line inside a JSON string."""
_MAX_CHARACTERS = 2**24
_MAX_PIECES = 2**16
_NAME_BYTES = 9


def name_of(text: str) -> str:
    """Return the name by which later records refer to a stored text."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=_NAME_BYTES).digest()
    return base64.urlsafe_b64encode(digest).decode()


class _Stored(NamedTuple):
    name: str
    text: str
    piece_keys: list[int]


class Compactor:
    """Remembers the latest texts of one file. What it has forgotten is simply stored again."""

    def __init__(self) -> None:
        self._pieces: dict[int, tuple[_Stored, int]] = {}
        """A stored text and an offset in it, by the hash of the piece that starts there."""
        self._stored: deque[_Stored] = deque()
        self._characters = 0

    def compact(self, body: str) -> list[Part]:
        """Return the parts of a body. They must be written, since later bodies refer to them."""
        parts: list[Part] = []
        new_pieces: dict[int, int] = {}
        new_start = position = 0
        while position < len(body):
            end = _find_piece_end(body, position)
            key = hash(body[position:end])
            found = self._pieces.get(key)
            length = _count_repeated(body, position, *found) if found else 0
            if not found or length < end - position:
                if end - position >= _MIN_PIECE_LENGTH // 2:
                    new_pieces.setdefault(key, position - new_start)
                position = end
                continue
            parts += self._store(body[new_start:position], new_pieces)
            stored, offset = found
            is_whole = length == len(stored.text)
            parts.append([stored.name] if is_whole else [stored.name, offset, length])
            new_start = position = position + length
            new_pieces = {}
        return parts + self._store(body[new_start:], new_pieces)

    def _store(self, text: str, pieces: dict[int, int]) -> list[Part]:
        """Remember a new text by its pieces, and return it as a part unless it is empty."""
        keys = [key for key in pieces if key not in self._pieces]
        if keys:
            stored = _Stored(name_of(text), text, keys)
            self._pieces |= {key: (stored, pieces[key]) for key in keys}
            self._stored.append(stored)
            self._characters += len(text)
        while self._characters > _MAX_CHARACTERS or len(self._pieces) > _MAX_PIECES:
            oldest = self._stored.popleft()
            self._characters -= len(oldest.text)
            for key in oldest.piece_keys:
                del self._pieces[key]
        return [text] if text else []


def _find_piece_end(body: str, start: int) -> int:
    """Return where the piece at `start` ends. The text decides, so equal texts are cut alike."""
    limit = min(start + _MAX_PIECE_LENGTH, len(body))
    mark = _PIECE_END.search(body, start + _MIN_PIECE_LENGTH, limit)
    end = mark.end() if mark else limit
    # The next request goes on where this one closes its list of messages.
    list_end = body.find(_LIST_END, start + _MIN_PIECE_LENGTH // 2, end + 1)
    return list_end + 1 if list_end >= 0 else end


def _count_repeated(body: str, start: int, stored: _Stored, offset: int) -> int:
    """Return how much of a stored text, from `offset` on, the body repeats at `start`."""
    text = stored.text
    longest = min(len(text) - offset, len(body) - start)
    # The step grows until the texts differ, and then halves. So a short match costs little.
    equal, different = 0, longest + 1
    while different - equal > 1:
        has_differed = different <= longest
        end = (
            (equal + different) // 2
            if has_differed
            else min(2 * equal + _MAX_PIECE_LENGTH, longest)
        )
        if body.startswith(text[offset + equal : offset + end], start + equal):
            equal = end
        else:
            different = end
    if equal == longest:
        return equal
    # Stop where a piece may end, so that the next piece can be found too.
    window = (offset + max(0, equal - _MAX_PIECE_LENGTH), offset + equal)
    piece_end = max(text.rfind("}", *window) + 1, text.rfind("\\n", *window) + 2) - offset
    return piece_end if piece_end > 1 else equal
