"""Finds phone, payment card and identity numbers in text.

An order's number or a company's revenue may have the very form of a phone or card number. So the
words around a number count too, wherever the run has it: a label such as `phone` makes it
sensitive, and otherwise a label such as `order`, a currency or thousands separators clear it.
"""

import re
import unicodedata
from collections.abc import Iterator

from reactune.config.data import SensitiveKind
from reactune.redaction.values import SensitiveValue

DIGIT_SEQUENCE = re.compile(r"\d(?:[ ()-]{0,2}\d|\.(?=\d{3,4}(?!\d))\d){6,}+[Xx]?")
"""Seven or more digits, perhaps with separators. Every sensitive number lies within one."""
_CHINESE_ID = r"[1-8]\d{5}(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d{4}[\dXx]"
_SSN = r"(?<!\d-)(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}(?!-\d)"
_GROUPED_CARD = (
    r"[2-6]\d{3}(?P<gap>[ -])"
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
_SSN_LENGTH = 9
_ID_CHECK_WEIGHTS = (7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2)
_ID_CHECK_CHARACTERS = "10X98765432"

_LABEL_LOOKBACK = 48
_FILLER = r"(?:[\s_\"':：=#*(\[+-]|(?i:numbers?|num|no\b\.?|is|was|of)|号码?|是|为){0,12}\Z"
_PHONE_WORD = (
    r"(?:(?<![A-Za-z])(?i:(?:tele|cell|mobile|home|work|user|contact)?phones?|mobile|tel|cell|fax"
    r"|whatsapp|msisdn)|(?<=[a-z]{2})(?:Phone|Mobile|Tel))|电话|手机|联系方式|传真"
)
_PHONE_LABEL = re.compile(
    rf"(?:{_PHONE_WORD}|\b(?i:(?:call|text|ring|dial|reach(?:ed)?|contact)(?: \w+){{0,2}}? "
    rf"(?:at|on)|call|dial|my number)|拨打|致电|打给){_FILLER}"
)
_PHONE_NEARBY = re.compile(r"phone|mobile|(?<![a-z])(?:tel|cell|fax)(?![a-z])|电话|手机", re.I)
_ID_LABEL = re.compile(rf"(?:(?i:\bssn|social security|id[ _]?card)|身份证){_FILLER}")
_CARD_LABEL = re.compile(rf"(?:(?i:card|visa|amex|\bpan)|卡){_FILLER}")
_HARMLESS_LABEL = re.compile(
    r"(?:(?i:order|tracking|invoice|serial|ticket|booking|reservation|transaction|confirmation"
    r"|reference|product|item|part|model|sku|isbn|imei|ean|upc|barcode|code|revenue|sales|income"
    r"|profit|amount|total|price|balance|population|cap|volume|size|count|time(?:stamp)?|\bref"
    r"|(?<!user)(?<!account)(?<!login)(?<!user_)(?<!account_)(?<!login_)(?:\b|_)ids?)|(?<!user)Id"
    r"|订单|单号|编号|流水|金额|收入|营收|利润|市值|人口|总额|价格|余额|[$¥￥€£])" + _FILLER
)
_NUMERIC_FIELD = re.compile(r'"(?P<name>[^"\n]{1,40})": ?\Z')
_CONTACT_FIELD = re.compile(r"to|from|.*(?:contact|recipient|caller|number|account|user).*", re.I)
_UNIT = re.compile(r" ?(?:元|万|亿|美元|字节|(?i:yuan|dollars|usd|cny|rmb|eur|bytes|shares|ms)\b)")
_ALSO = re.compile(r" ?(?:,|/|、|或者?|和|,? (?:or|and)(?: at| on)?) ?")
WITH_THOUSANDS = re.compile(r"(?<![\d,])\d{1,3}(?:,\d{3}){2,6}(?!,?\d)")


def find_numbers(text: str) -> Iterator[SensitiveValue]:
    """Yield the identity, payment card and phone numbers in a text."""
    values: list[SensitiveValue] = []
    labelled: set[str] = set()
    cleared = {digits_of(amount) for amount in WITH_THOUSANDS.findall(text)}
    last_phone_end = -1
    for sequence in DIGIT_SEQUENCE.finditer(text):
        before = text[max(sequence.start() - _LABEL_LOOKBACK, 0) : sequence.start()]
        follows_phone = last_phone_end >= 0 and _ALSO.fullmatch(
            text, last_phone_end, sequence.start()
        )
        label = "phone" if follows_phone else _read_label(before)
        found = _find_in_sequence(text, sequence, label, before)
        values += found
        numbers = {digits_of(value.text) for value in found}
        if any(value.kind == label for value in found):
            labelled |= numbers
            last_phone_end = sequence.end() if label == "phone" else -1
        elif _is_cleared(before, text, sequence.end()):
            cleared |= numbers | {digits_of(sequence[0])}
    for value in values:
        digits = digits_of(value.text)
        if digits in labelled or _is_valid_chinese_id(digits):
            yield value._replace(is_harmless=False)
        else:
            yield value._replace(is_harmless=value.is_harmless or digits in cleared)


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


def _read_label(before: str) -> SensitiveKind | None:
    """Return the kind that the words right before a number give it, if they give one."""
    if _PHONE_LABEL.search(before):
        return "phone"
    if _ID_LABEL.search(before):
        return "id"
    return "card" if _CARD_LABEL.search(before) else None


def _is_cleared(before: str, text: str, end: int) -> bool:
    """Return whether the words around a number show that it is an amount or a thing's number."""
    if _HARMLESS_LABEL.search(before) or _UNIT.match(text, end):
        return True
    field = _NUMERIC_FIELD.search(before)  # JSON has a phone or a card as a number only rarely.
    return bool(field and not _CONTACT_FIELD.fullmatch(field["name"]))


def _find_in_sequence(
    text: str, sequence: re.Match[str], label: SensitiveKind | None, before: str
) -> list[SensitiveValue]:
    """Return the numbers in a known format, or else all of the digits if they have a label."""
    start, end = max(sequence.start() - _NUMBER_MARGIN, 0), sequence.end() + _NUMBER_MARGIN
    matches = list(_SENSITIVE_NUMBER.finditer(text, start, end))
    if matches:
        return list(filter(None, map(_classify_number, matches)))
    number = sequence[0]
    if len(number) > _MAX_PHONE_LENGTH or _DATE_OR_YEAR_RANGE.match(number):
        return []
    if label == "id" and len(digits_of(number)) == _SSN_LENGTH:
        return [SensitiveValue("id", number)]
    if label == "phone" or _PHONE_NEARBY.search(before):
        return [SensitiveValue("phone", number, is_harmless=label != "phone")]
    return []


def _classify_number(match: re.Match[str]) -> SensitiveValue | None:
    """Return a number in a sensitive format with its kind, or None if it is a round amount."""
    number = match[0]
    if match["id"] or match["ssn"]:
        return SensitiveValue("id", number)
    if number.endswith(_ROUND_AMOUNT_ENDING) or _LIST_OF_YEARS.fullmatch(number):
        return None
    if match["phone"]:
        return SensitiveValue("phone", number)
    if match["grouped_card"]:
        return SensitiveValue("card", number)
    if passes_luhn(number):  # So does a tenth of all numbers.
        return SensitiveValue("card", number, is_harmless=not _ISSUED_CARD.fullmatch(number))
    return None
