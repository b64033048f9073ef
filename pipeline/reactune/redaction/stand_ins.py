"""Makes up the stand-ins for one run's sensitive values, and puts them into its texts.

A stand-in has the length of its original, so offsets into a text stay true.
"""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator
from random import Random
from zlib import crc32

from reactune.redaction.finding import (
    DIGIT_SEQUENCE,
    SensitiveValue,
    blank_escapes,
    find_emails,
    passes_luhn,
)

_SUBSCRIBER_DIGITS = 7
"""Only so many last digits of a phone number are replaced, so it matches with any area code."""
_NUMBER_LENGTHS = (19, 18, 17, 16, 15, 14, _SUBSCRIBER_DIGITS)
"""How many digits a replaced number may have, longest first: a card's or an ID's, or a phone's."""
_SHARED_SEEDS = 1024
"""So few seeds serve all shared values that a stand-in cannot be traced back to its value."""
_MAX_KEYS_SEARCHED_SINGLY = 200
_UNMISTAKABLE_KEY_LENGTH = 16
"""A shorter key may be part of a word by chance."""
_ID_BIRTH_YEARS = (1950, 2005)
_ID_CHECK_WEIGHTS = (7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2)
_ID_CHECK_CHARACTERS = "10X98765432"

_Edit = tuple[int, str]
"""An offset in a text, and the characters to write over those that are there."""


class StandIns:
    """This holds the stand-in for each sensitive value of one run.

    A stand-in is drawn from `seed`, the run's id, and not from the value, so it cannot be undone.
    """

    def __init__(self, seed: str) -> None:
        self._seed = seed
        self._keys: dict[str, str] = {}
        self._key_lengths: dict[str, set[int]] = {}
        """The lengths of the keys, by their first character."""
        self._emails: dict[str, str] = {}
        self._numbers: dict[str, str] = {}
        self.counts = Counter[str]()
        """How many different values of each kind have been added."""

    def add(self, value: SensitiveValue, *, shared: bool = False) -> None:
        """Make up a stand-in for the value, unless it has one.

        A `shared` value gets the same stand-in in every run, since runs that share a prompt must go
        on sharing it. For that, the value picks the seed.
        """
        table, original = self._find_slot(value)
        if original in table:
            return
        if shared:
            random = Random(crc32(original.encode()) % _SHARED_SEEDS)
        else:
            random = Random(f"{self._seed}/{self.counts.total()}")
        table[original] = _make_stand_in(value, original, random)
        if value.kind == "key":
            self._key_lengths.setdefault(original[0], set()).add(len(original))
        self.counts[value.kind] += 1

    def apply(self, text: str) -> str:
        """Return the text with every added value replaced by its stand-in.

        An address is found in upper or lower case, and a number however it is spaced.
        """
        searchable = blank_escapes(text)
        edits = list(self._find_key_edits(searchable))
        if self._emails:
            for start, address in find_emails(searchable):
                if stand_in := self._emails.get(address.lower()):
                    edits.append((start, stand_in))
        if self._numbers:
            for sequence in DIGIT_SEQUENCE.finditer(searchable):
                edits += self._find_digit_edits(sequence)
        return _apply_edits(text, edits)

    def _find_slot(self, value: SensitiveValue) -> tuple[dict[str, str], str]:
        """Return the table for the value's kind, and the spelling under which it is kept there."""
        if value.kind == "key":
            return self._keys, value.text
        if value.kind == "email":
            return self._emails, value.text.lower()
        digits = _extract_digits(value.text)
        if value.kind == "phone":
            return self._numbers, digits[-_SUBSCRIBER_DIGITS:]
        return self._numbers, digits

    def _find_key_edits(self, text: str) -> Iterator[_Edit]:
        if len(self._keys) > _MAX_KEYS_SEARCHED_SINGLY:
            occurrences = self._scan_for_all_keys(text)
        else:
            occurrences = self._search_for_each_key(text)
        for start, key in occurrences:
            in_word = _splits_word(text, start) or _splits_word(text, start + len(key))
            if len(key) >= _UNMISTAKABLE_KEY_LENGTH or not in_word:
                yield start, self._keys[key]

    def _search_for_each_key(self, text: str) -> Iterator[tuple[int, str]]:
        for key in self._keys:
            start = text.find(key)
            while start >= 0:
                yield start, key
                start = text.find(key, start + 1)

    def _scan_for_all_keys(self, text: str) -> Iterator[tuple[int, str]]:
        """Read the text once. With many keys, a search for each would take quadratic time."""
        for start, char in enumerate(text):
            for length in self._key_lengths.get(char, ()):
                candidate = text[start : start + length]
                if candidate in self._keys:
                    yield start, candidate

    def _find_digit_edits(self, sequence: re.Match[str]) -> list[_Edit]:
        """Return an edit for each digit of the known numbers in a sequence, read from its end."""
        digits = _extract_digits(sequence[0])
        characters = enumerate(sequence[0], start=sequence.start())
        offsets = [offset for offset, char in characters if char.isalnum()]
        edits: list[_Edit] = []
        end = len(digits)
        while end >= _SUBSCRIBER_DIGITS:
            # A number may end only where the sequence does, or before a separator.
            may_end_here = end == len(digits) or offsets[end] > offsets[end - 1] + 1
            if may_end_here and (number := self._find_number_ending_at(digits, end)):
                start = end - len(number)
                edits += zip(offsets[start:end], self._numbers[number], strict=True)
                end = start
            else:
                end -= 1
        return edits

    def _find_number_ending_at(self, digits: str, end: int) -> str | None:
        for length in _NUMBER_LENGTHS:
            if length <= end and digits[end - length : end] in self._numbers:
                return digits[end - length : end]
        return None


def _apply_edits(text: str, edits: list[_Edit]) -> str:
    """Make the edits. Of two that overlap, the earlier one is made, or else the longer one."""
    pieces = []
    position = 0
    for start, replacement in sorted(edits, key=lambda edit: (edit[0], -len(edit[1]))):
        if start >= position:
            pieces += [text[position:start], replacement]
            position = start + len(replacement)
    pieces.append(text[position:])
    return "".join(pieces)


def _splits_word(text: str, offset: int) -> bool:
    """Return whether there is an ASCII letter or digit on both sides of an offset."""
    if not 0 < offset < len(text):
        return False
    neighbours = text[offset - 1 : offset + 1]
    return neighbours.isascii() and neighbours.isalnum()


def _extract_digits(number: str) -> str:
    """Return a number's digits in ASCII, with the X that may close a Chinese ID number."""
    digits = []
    for char in number:
        if char.isdigit():
            digits.append(str(unicodedata.digit(char)))
        elif char.isalnum():
            digits.append("X")
    return "".join(digits)


def _make_stand_in(value: SensitiveValue, original: str, random: Random) -> str:
    """Make up a stand-in. For a number, `original` has the digits to replace."""
    if value.kind == "id":
        return _make_chinese_id(original, random)
    if value.kind == "card":
        return _make_card_number(original, random)
    if value.kind == "phone":
        return _scramble(original, random)
    start, end = value.prefix_length, len(value.text)
    if value.kind == "email":
        end = value.text.rindex(".")  # An ending such as `.com` is kept.
    return value.text[:start] + _scramble(value.text[start:end], random) + value.text[end:]


def _scramble(text: str, random: Random) -> str:
    """Replace each digit with a digit, and each ASCII letter with a letter of the same case."""
    return "".join(_scramble_character(char, random) for char in text)


def _scramble_character(char: str, random: Random) -> str:
    for alphabet in (string.ascii_lowercase, string.ascii_uppercase):
        if char in alphabet:
            return random.choice(alphabet)
    if char.isdigit():
        return random.choice("123456789")  # Never 0, since a JSON number cannot start with it.
    return char


def _make_card_number(digits: str, random: Random) -> str:
    """Return a valid card number with the same network and the same last four digits.

    The last four stay because answers speak of "the card ending in" them. So the third digit is the
    one that is chosen to pass the Luhn check.
    """
    network, middle, last_four = digits[:2], _scramble(digits[3:-4], random), digits[-4:]
    candidates = (f"{network}{third}{middle}{last_four}" for third in string.digits)
    return next(filter(passes_luhn, candidates))


def _make_chinese_id(digits: str, random: Random) -> str:
    """Return a valid ID number of the same province. It ends in X only if the original does."""
    province = digits[:2]
    while True:
        year = random.randint(*_ID_BIRTH_YEARS)
        month = random.randint(1, 12)
        day = random.randint(1, 28)  # Every month has these days.
        district = _scramble("0000", random)
        serial = _scramble("000", random)
        body = f"{province}{district}{year}{month:02}{day:02}{serial}"
        pairs = zip(body, _ID_CHECK_WEIGHTS, strict=True)
        total = sum(int(digit) * weight for digit, weight in pairs)
        check = _ID_CHECK_CHARACTERS[total % len(_ID_CHECK_CHARACTERS)]
        if (check == "X") == digits.endswith("X"):
            return body + check
