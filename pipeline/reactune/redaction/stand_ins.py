"""Makes up the stand-ins for one run's sensitive values, and puts them into its texts.

A stand-in has the length of its original, so offsets into a text stay true.
"""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from zlib import crc32

from reactune.redaction.emails import AddressScrambler, find_emails
from reactune.redaction.numbers import (
    DIGIT_SEQUENCE,
    WITH_THOUSANDS,
    chinese_id_check,
    digits_of,
    passes_luhn,
)
from reactune.redaction.values import SensitiveValue, blank_escapes

_SUBSCRIBER_DIGITS = 7
"""Only so many last digits of a phone number are replaced, so it matches with any area code."""
_NUMBER_LENGTHS = (19, 18, 17, 16, 15, 14, 9, _SUBSCRIBER_DIGITS)
"""How many digits a replaced number may have, longest first: a card's or an ID's, or a phone's."""
_SHARED_SEEDS = 1024
"""So few seeds serve all shared values that a stand-in cannot be traced back to its value."""
_MAX_KEYS_SEARCHED_SINGLY = 200
_UNMISTAKABLE_KEY_LENGTH = 16
"""A shorter key may be part of a word by chance."""
_ID_BIRTH_YEARS = (1950, 2005)
_CHINESE_ID_LENGTH = 18
_LAST_DIGITS = re.compile(
    r"(?:end(?:s|ing) (?:in|with)|last (?:four|4)[a-z ]{0,20}|尾号|后四位|[*•]{2})[是为:： *-]{0,8}"
    r"(?P<digits>\d{4})(?!\d)",
    re.IGNORECASE,
)

_Edit = tuple[int, str]
"""An offset in a text, and the characters to write over those that are there."""


class StandIns:
    """This holds the stand-in for each sensitive value of one run.

    A stand-in is drawn from `seed`, the run's id, and not from the value, so it cannot be undone.
    `run_text` gives the run's words, to which its addresses must stay linked.
    """

    def __init__(self, seed: str, run_text: Callable[[], str] = str) -> None:
        self._seed = seed
        self._addresses = AddressScrambler(run_text)
        self._last_digits: dict[str, str] = {}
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
        if value.kind == "email":
            value = value._replace(text=value.text.replace("%40", "@"))
        if value.kind == "email" and not shared:
            scramble = partial(_scramble, random=random)
            table[original] = self._addresses.make_stand_in(value.text, scramble)
        else:
            table[original] = _make_stand_in(value, original, random)
        if table is self._numbers:
            self._last_digits.setdefault(original[-4:], table[original][-4:])
        if value.kind == "key":
            self._key_lengths.setdefault(original[0], set()).add(len(original))
        self.counts[value.kind] += 1

    def apply(self, text: str) -> str:
        """Return the text with every added value replaced by its stand-in.

        An address is found in upper or lower case, and a number however it is spaced. So are
        the digits in "ending in 0171".
        """
        searchable = blank_escapes(text)
        edits = list(self._find_key_edits(searchable))
        if self._emails:
            edits += self._find_email_edits(searchable)
        if self._numbers:
            for pattern in (DIGIT_SEQUENCE, WITH_THOUSANDS):
                for sequence in pattern.finditer(searchable):
                    edits += self._find_digit_edits(sequence)
            for ending in _LAST_DIGITS.finditer(searchable):
                if digits := self._last_digits.get(ending["digits"]):
                    edits.append((ending.start("digits"), digits))
        return _apply_edits(text, edits)

    def _find_email_edits(self, text: str) -> Iterator[_Edit]:
        for start, address in find_emails(text):
            if stand_in := self._emails.get(address.text.lower().replace("%40", "@")):
                yield start, stand_in if "@" in address.text else stand_in.replace("@", "%40")

    def _find_slot(self, value: SensitiveValue) -> tuple[dict[str, str], str]:
        """Return the table for the value's kind, and the spelling under which it is kept there."""
        if value.kind == "key":
            return self._keys, value.text
        if value.kind == "email":
            return self._emails, value.text.lower().replace("%40", "@")
        digits = digits_of(value.text)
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
        digits = digits_of(sequence[0])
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


def _make_stand_in(value: SensitiveValue, original: str, random: Random) -> str:
    """Make up a stand-in. For a number, `original` has the digits to replace."""
    if value.kind == "id" and len(original) == _CHINESE_ID_LENGTH:
        return _make_chinese_id(original, random)
    if value.kind == "card":
        return _make_card_number(original, random)
    if value.kind in ("phone", "id"):
        return _scramble(original, random)
    start, end = value.prefix_length, len(value.text)
    if value.kind == "email":
        end = value.text.rindex(".")  # An ending such as `.com` is kept.
    return value.text[:start] + _scramble(value.text[start:end], random) + value.text[end:]


def _scramble(text: str, random: Random) -> str:
    """Replace each digit with a digit, and each Latin letter with a letter of the same case."""
    return "".join(_scramble_character(char, random) for char in text)


def _scramble_character(char: str, random: Random) -> str:
    for alphabet in (string.ascii_lowercase, string.ascii_uppercase):
        if char in alphabet:
            return random.choice(alphabet)
    if "À" <= char <= "ɏ":
        return random.choice(string.ascii_lowercase)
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
        check = chinese_id_check(body)
        if (check == "X") == digits.endswith("X"):
            return body + check
