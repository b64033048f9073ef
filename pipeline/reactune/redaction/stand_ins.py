"""One run's stand-ins. Each has its original's length, so offsets into a text stay true."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator
from random import Random
from zlib import crc32

from reactune.redaction.finding import DIGITS, Found, find_emails, luhn, without_escapes

_SUBSCRIBER_DIGITS = 7
_ID_WEIGHTS = (7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2)
_PROMPT_VARIANTS = 1024
_FEW_KEYS = 200
_UNMISTAKABLE = 16
"""A shorter key may be part of a word by chance."""
_NUMBER_LENGTHS = (19, 18, 17, 16, 15, 14, _SUBSCRIBER_DIGITS)


class StandIns:
    """A stand-in is drawn from the run's id and not from the value, so it cannot be undone."""

    def __init__(self, seed: str) -> None:
        self._seed = seed
        self._keys: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = {}
        """Of the keys, by their first character."""
        self._emails: dict[str, str] = {}
        self._numbers: dict[str, str] = {}
        self.counts = Counter[str]()

    def learn(self, found: Found, *, in_prompt: bool = False) -> None:
        """Runs that share a prompt must go on sharing it, so there the value picks the seed."""
        texts = {"key": (self._keys, found.value), "email": (self._emails, found.value.lower())}
        known, name = texts.get(found.kind) or (self._numbers, _digits(found.value))
        name = name[-_SUBSCRIBER_DIGITS:] if found.kind == "phone" else name
        if name in known:
            return
        variant = crc32(name.encode()) % _PROMPT_VARIANTS
        random = Random(variant if in_prompt else f"{self._seed}/{self.counts.total()}")
        if found.kind == "id":
            known[name] = _chinese_id(name, random)
        elif found.kind == "card":
            known[name] = _card(name, random)
        elif found.kind == "phone":
            known[name] = _scrambled(name, random)
        else:
            value = found.value
            end = value.rindex(".") if found.kind == "email" else len(value)
            middle = _scrambled(value[found.keeps : end], random)
            known[name] = value[: found.keeps] + middle + value[end:]
        if found.kind == "key":
            self._lengths.setdefault(name[0], set()).add(len(name))
        self.counts[found.kind] += 1

    def apply(self, text: str) -> str:
        """Replace what was learnt: an address in any case, a number however it is spaced."""
        plain = without_escapes(text)
        changes = list(self._key_changes(plain))
        for start, address in find_emails(plain) if self._emails else ():
            if new := self._emails.get(address.lower()):
                changes.append((start, new))
        if self._numbers:
            for stretch in DIGITS.finditer(plain):
                changes += self._digit_changes(stretch)
        parts, at = [], 0
        for start, new in sorted(changes, key=lambda change: (change[0], -len(change[1]))):
            if start >= at:
                parts += [text[at:start], new]
                at = start + len(new)
        return "".join([*parts, text[at:]])

    def _key_changes(self, text: str) -> Iterator[tuple[int, str]]:
        for at, key in self._keys_in(text):
            edges = text[max(at - 1, 0) : at + 1], text[at + len(key) - 1 : at + len(key) + 1]
            joined = any(len(e) == 2 and e.isascii() and e.isalnum() for e in edges)
            if len(key) >= _UNMISTAKABLE or not joined:
                yield at, self._keys[key]

    def _keys_in(self, text: str) -> Iterator[tuple[int, str]]:
        if len(self._keys) > _FEW_KEYS:  # A search for each would take quadratic time.
            spans = ((at, n) for at, char in enumerate(text) for n in self._lengths.get(char, ()))
            yield from ((at, key) for at, n in spans if (key := text[at : at + n]) in self._keys)
            return
        for key in self._keys:
            at = -1
            while (at := text.find(key, at + 1)) >= 0:
                yield at, key

    def _digit_changes(self, stretch: re.Match[str]) -> list[tuple[int, str]]:
        places = [stretch.start() + i for i, char in enumerate(stretch[0]) if char.isalnum()]
        digits, changes, end = _digits(stretch[0]), list[tuple[int, str]](), len(places)
        while end >= _SUBSCRIBER_DIGITS:
            ends_a_group = end == len(places) or places[end] > places[end - 1] + 1
            lengths = (n for n in _NUMBER_LENGTHS if ends_a_group and n <= end)
            length = next((n for n in lengths if digits[end - n : end] in self._numbers), 0)
            if length:
                new = self._numbers[digits[end - length : end]]
                changes += zip(places[end - length : end], new, strict=True)
            end -= length or 1
        return changes


def _digits(number: str) -> str:
    """In ASCII, with a Chinese ID's closing X."""
    return "".join(str(unicodedata.digit(c)) if c.isdigit() else "X" for c in number if c.isalnum())


def _scrambled(text: str, random: Random) -> str:
    def other(char: str) -> str:
        for alphabet in (string.ascii_lowercase, string.ascii_uppercase):
            if char in alphabet:
                return random.choice(alphabet)
        # Never 0, so that a JSON number stays one.
        return random.choice("123456789") if char.isdigit() else char

    return "".join(map(other, text))


def _card(digits: str, random: Random) -> str:
    """The network and the last four digits stay, since answers say "the card ending in"."""
    middle = _scrambled(digits[3:-4], random)
    candidates = (f"{digits[:2]}{check}{middle}{digits[-4:]}" for check in string.digits)
    return next(filter(luhn, candidates))


def _chinese_id(digits: str, random: Random) -> str:
    while True:
        born = f"{random.randint(1950, 2005)}{random.randint(1, 12):02}{random.randint(1, 28):02}"
        body = f"{digits[:2]}{_scrambled('0000', random)}{born}{_scrambled('000', random)}"
        total = sum(int(digit) * weight for digit, weight in zip(body, _ID_WEIGHTS, strict=True))
        check = "10X98765432"[total % 11]
        if (check == "X") == digits.endswith("X"):
            return body + check
