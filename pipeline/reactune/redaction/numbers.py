"""Finds phone, payment card and identity numbers in text.

An order's number or a company's revenue may have the very form of a phone or card number. So the
words around a number count too, wherever the run has it: a label such as `phone` makes it
sensitive, and otherwise a label such as `order`, a currency or thousands separators clear it.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property

from reactune.config.data import SensitiveKind
from reactune.core.words import has_chinese
from reactune.redaction.number_labels import (
    has_arithmetic,
    is_about_a_person,
    is_cleared,
    read_label,
    speaks_of_phones,
)
from reactune.redaction.values import SensitiveValue

DIGIT_SEQUENCE = re.compile(
    r"\d(?:(?<=0)(?<![\d/]0)[1-9]\d{1,3} ?/ ?(?=\d(?:[ -]?\d){4})\d(?:[ -]?\d)++"  # 030/123 45 67
    r"|(?:[ ()-]{0,2}\d|\.(?=\d{3,4}(?!\d))\d){6,}+[Xx]?)"
)
"""Seven or more digits, perhaps with separators. Every sensitive number lies within one."""
_CHINESE_ID = r"[1-8]\d{5}(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d{4}[\dXx]"
_SSN = r"(?<!\d-)(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}(?!-\d)"
_GROUPED_CARD = (
    r"[2-6]\d{3}(?P<gap>[ .-])"
    r"(?:\d{4}(?P=gap)\d{4}(?P=gap)\d{4}(?:(?P=gap)\d{3})?"  # 4-4-4-4, or 4-4-4-4-3
    r"|\d{6}(?P=gap)\d{4,5})"  # 4-6-4, or 4-6-5
)
_PLAIN_CARD = r"[2-6]\d{13,18}"
_ISSUED_CARD = re.compile(
    r"4\d{15}(?:\d{3})?|(?:5[0-8]|2[2-7]|35)\d{14}|3[47]\d{13}|3[068]\d{12}|6\d{15,18}"
)
_PHONE = (
    r"(?:(?:\+|00)?86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}"  # A Chinese mobile: 138-1234-5678
    r"|\+[1-9](?:[ ().-]{0,2}\d){7,14}"  # With a country code: +44 20 7946 0958
    r"|(?<!\d-)(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[ .-]\d{4}(?!-\d)"  # (415) 555-2671
    r"|(?<!\d )[2-9]\d\d [2-9]\d\d \d{4}(?! \d)"  # 415 555 2671
    r"|\(?0\d{2,3}[ )-]{1,2}\d{3,4}[ -]?\d{4}"  # With an area code: 010-65529988
    r"|(?<!/)0[1-9]\d{1,3} ?/ ?\d{6,8}(?!/)"  # As in Germany: 030/12345678
    r"|(?<!\d )(?:0[1-9]\d{3} \d{3} ?\d{3}|0[1-9](?: \d\d){4})(?! \d)"  # 07700 900123
)
_SENSITIVE_NUMBER = re.compile(
    r"(?<![A-Za-z\d])(?<!\d\.)"  # It is not the end of a word or of a decimal number,
    rf"(?:(?P<id>{_CHINESE_ID})|(?P<ssn>{_SSN})|(?P<grouped_card>{_GROUPED_CARD})"
    rf"|(?P<plain_card>{_PLAIN_CARD})|(?P<phone>{_PHONE}))"
    r"(?![A-Za-z\d]|\.\d)"  # and not the start of one.
)
_NUMBER_MARGIN = 2
"""How many characters around the digits the pattern must see, such as the `+` before them."""
_LIST_OF_YEARS = re.compile(r"(?:(?:19|20)\d\d[ -]?)+")
_DATE_OR_YEAR_RANGE = re.compile(r"(?:19|20)\d\d-\d\d-\d\d|(?:19|20)\d\d-\d{4}$")
_ROUND_AMOUNT_ENDING = "000000"
_MAX_PHONE_LENGTH = 20
_MAX_SUM_LENGTH = 10
_SSN_LENGTH = 9
_ID_CHECK_WEIGHTS = (7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2)
_ID_CHECK_CHARACTERS = "10X98765432"

_PHONE_NEARBY = re.compile(r"phone|mobile|(?<![a-z])(?:tel|cell|fax)(?![a-z])|电话|手机", re.I)
_NEARBY_LENGTH = 20
_PHONE_IN_TABLE = re.compile(r"(?<=[,;|\t])[2-9]\d\d[2-9]\d{6}(?=[,;|\t\r\n\0]|\Z)")
_ALSO = re.compile(r"[\"']? ?(?:,|/|、|或者?|和|,? (?:or|and)(?: at| on)?) ?[\"']?")
WITH_THOUSANDS = re.compile(r"(?<![\d,])\d{1,3}(?:,\d{3}){2,6}(?!,?\d)")


def find_numbers(text: str) -> Iterator[SensitiveValue]:
    """Yield the identity, payment card and phone numbers in a text."""
    values: list[SensitiveValue] = []
    labelled: set[str] = set()
    cleared = {digits_of(amount) for amount in WITH_THOUSANDS.findall(text)}
    context = _Context(text)
    last_phone_end = -1
    for sequence in DIGIT_SEQUENCE.finditer(text):
        start, end = sequence.span()
        follows_phone = last_phone_end >= 0 and _ALSO.fullmatch(text, last_phone_end, start)
        label = "phone" if follows_phone else read_label(text, start)
        for value in _find_in_sequence(text, sequence, label, context):
            values.append(value)
            if value.kind == label:
                labelled.add(digits_of(value.text))
                last_phone_end = end if label == "phone" else -1
            elif is_cleared(value, text, start, end) or context.is_calculated(start, end):
                cleared.add(digits_of(value.text))
    for value in values:
        digits = digits_of(value.text)
        if digits in labelled or _is_valid_chinese_id(digits):
            yield value._replace(is_harmless=False)
        else:
            yield value._replace(is_harmless=value.is_harmless or digits in cleared)


class _Context:
    """What a whole text says about the numbers in it that have no label of their own."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def has_phones(self) -> bool:
        return speaks_of_phones(self._text)

    @cached_property
    def may_have_chinese_mobiles(self) -> bool:
        return has_chinese(self._text) or self.has_phones

    @cached_property
    def _has_arithmetic(self) -> bool:
        return has_arithmetic(self._text)

    def is_calculated(self, start: int, end: int) -> bool:
        """Return whether a number is all of one joined text, in a run that calculates."""
        is_alone = self._text[start - 1 : start] == "\0" == self._text[end : end + 1]
        return is_alone and self._has_arithmetic


def digits_of(number: str) -> str:
    """Return a number's digits in ASCII, with the X that may close a Chinese ID number."""
    digits = []
    for char in number:
        if char.isdigit():
            digits.append(str(unicodedata.digit(char)))
        elif char.isalnum():
            digits.append("X")
    return "".join(digits)


def passes_luhn(digits: str) -> bool:
    """Return whether the digits pass the Luhn check, as the number of a payment card does."""
    total = 0
    for index, digit in enumerate(reversed(digits)):
        value = int(digit)
        if index % 2 == 1:
            value *= 2
        total += value // 10 + value % 10
    return total % 10 == 0


def chinese_id_check(body: str) -> str:
    """Return the character that closes a Chinese ID number with these first 17 digits."""
    pairs = zip(body, _ID_CHECK_WEIGHTS, strict=True)
    total = sum(int(digit) * weight for digit, weight in pairs)
    return _ID_CHECK_CHARACTERS[total % len(_ID_CHECK_CHARACTERS)]


def _is_valid_chinese_id(digits: str) -> bool:
    return bool(re.fullmatch(_CHINESE_ID, digits)) and chinese_id_check(digits[:-1]) == digits[-1]


def _find_in_sequence(
    text: str, sequence: re.Match[str], label: SensitiveKind | None, context: _Context
) -> list[SensitiveValue]:
    """Return the numbers in a known format, or else all of the digits if they have a label."""
    number, start = sequence[0], sequence.start()
    window = (max(start - _NUMBER_MARGIN, 0), sequence.end() + _NUMBER_MARGIN)
    if matches := list(_SENSITIVE_NUMBER.finditer(text, *window)):
        values = list(filter(None, map(_classify_number, matches)))
        # Eleven plain digits are a Chinese mobile, or any amount from 13 to 20 billion.
        if values and values[0].kind == "phone" and values[0].text.isdigit():
            is_likely = context.may_have_chinese_mobiles or is_about_a_person(text, start)
            return [value._replace(is_harmless=not is_likely) for value in values]
        return values
    if len(number) > _MAX_PHONE_LENGTH or _DATE_OR_YEAR_RANGE.match(number):
        return []
    if label == "id" and len(digits_of(number)) == _SSN_LENGTH:
        return [SensitiveValue("id", number)]
    if label == "phone" or (_PHONE_IN_TABLE.match(text, start) and context.has_phones):
        return [SensitiveValue("phone", number)]
    if _PHONE_NEARBY.search(text, max(start - _NEARBY_LENGTH, 0), start):
        return [SensitiveValue("phone", number, is_harmless=True)]
    return []


def _classify_number(match: re.Match[str]) -> SensitiveValue | None:
    """Return a number in a sensitive format with its kind, or None if it is a round amount."""
    number = match[0]
    if match["id"] or match["ssn"]:
        return SensitiveValue("id", number)
    if number.endswith(_ROUND_AMOUNT_ENDING) or _LIST_OF_YEARS.fullmatch(number):
        return None
    if match["phone"]:  # `+13743321` is more often part of a sum, or of a diff.
        is_sum = number.startswith("+") and len(number) <= _MAX_SUM_LENGTH
        return SensitiveValue("phone", number, is_harmless=is_sum)
    if match["grouped_card"]:
        return SensitiveValue("card", number)
    if passes_luhn(number):  # So does a tenth of all numbers.
        return SensitiveValue("card", number, is_harmless=not _ISSUED_CARD.fullmatch(number))
    return None
