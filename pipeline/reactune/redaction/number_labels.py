"""Reads what the words around a number say that it is."""

import re

from reactune.config.data import SensitiveKind
from reactune.redaction.values import SensitiveValue

_FILLER = r"(?:[\s_\"':：=#*(\[+-]|(?i:numbers?|num|no\b\.?|is|was|of)|号码?|是|为){0,12}\Z"
_PHONE_WORD = (
    r"(?<![A-Za-z])(?i:(?:tele|cell|mobile|home|work|user|contact)?phone(?:\d|s(?=\": ?\[))?|mobile"
    r"|tel(?:efon)?|cell|fax|whatsapp|msisdn)|(?<=[a-z]{2})(?:Phone|Mobile|Tel)|电话|手机|联系方式|传真"
)
_PHONE_LABEL = re.compile(
    rf"(?:{_PHONE_WORD}|\b(?i:(?:call|text|ring|dial|reach(?:ed)?|contact)(?: \w+){{0,2}}? "
    rf"(?:at|on)|(?:please |^|[.!] )(?:call|dial)|my number)|拨打|致电|打给){_FILLER}"
)
_ID_LABEL = re.compile(rf"(?:(?i:\bssn|social security|id[ _]?card)|身份证){_FILLER}")
_CARD_LABEL = re.compile(rf"(?:(?i:card|visa|amex|\bpan)|卡){_FILLER}")
_SPEAKS_OF_CARD = re.compile(r"(?i:\bcard\b)[^.?!\d\"\n]{0,40}\Z")
_WORD_START = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_THING = (
    r"order|tracking|invoice|serial|ticket|booking|reservation|transaction|confirmation|reference"
    r"|product|item|part|model|sku|isbn|imei|ean|upc|barcode|ref"
)
_THING_LABEL = re.compile(
    rf"(?:{_WORD_START}(?i:{_THING})|订单|单号|编号|流水)"
    r"(?:[\s_\"':：=#*(\[-]|(?i:numbers?|num|no\b\.?|id|code)|号码?){0,12}\Z"
)
_PLAIN_LABEL = re.compile(
    rf"(?:{_WORD_START}(?i:{_THING}|code|revenue|sales|income|profit|amount|total|price|balance"
    r"|population|cap|volume|size|count|time(?:stamp)?|ids?)"
    rf"|订单|单号|编号|流水|金额|收入|营收|利润|市值|人口|总额|价格|余额|[$¥￥€£]){_FILLER}"
)
_PERSON = re.compile(
    r"user|account|login|caller|contact|recipient|customer|@|\b(?:to|from)\W*\Z", re.I
)
_NUMERIC_FIELD = re.compile(r'"[^"\n]{1,40}": ?\Z')
_UNIT = re.compile(r" ?(?:元|万|亿|美元|字节|(?i:yuan|dollars|usd|cny|rmb|eur|bytes|shares|ms)\b)")
_ARITHMETIC = re.compile(r"\d ?[*×^] ?\d|\d \+ \d")
_LOOKBACK = 48
_NAME_LENGTH = 20


def read_label(text: str, start: int) -> SensitiveKind | None:
    """Return the kind that the words right before a number give it, if they give one."""
    before = _before(text, start)
    if _PHONE_LABEL.search(before):
        return "phone"
    if _ID_LABEL.search(before):
        return "id"
    return "card" if _CARD_LABEL.search(before) else None


def is_cleared(value: SensitiveValue, text: str, start: int, end: int) -> bool:
    """Return whether the words around a number show that it is an amount or a thing's number.

    The more a number's own form says, the more it takes.
    """
    before = _before(text, start)
    if value.text.startswith(("+", "(")) or (value.kind == "card" and not value.text.isdigit()):
        return False
    if value.kind == "card" and _SPEAKS_OF_CARD.search(before):
        return False
    if _THING_LABEL.search(before) or _UNIT.match(text, end):
        return True
    if not value.text.isdigit() or _PERSON.search(before[-_NAME_LENGTH:]):
        return False
    if _PLAIN_LABEL.search(before):
        return True
    # JSON has a phone number as a number only rarely.
    return value.kind == "phone" and bool(_NUMERIC_FIELD.search(before))


def speaks_of_phones(text: str) -> bool:
    """Return whether a text has a word for a phone anywhere."""
    return bool(re.search(rf"(?:{_PHONE_WORD})(?![a-z])", text))


def is_about_a_person(text: str, start: int) -> bool:
    """Return whether the words before a number are about a person, as in "sent to"."""
    return bool(_PERSON.search(_before(text, start)[-_NAME_LENGTH:]))


def has_arithmetic(text: str) -> bool:
    """Return whether a text has a calculation, whose result may be any number."""
    return bool(_ARITHMETIC.search(text))


def _before(text: str, start: int) -> str:
    """Return the words before a position, without those of another text that was joined to it."""
    return text[max(start - _LOOKBACK, 0) : start].rpartition("\0")[2]
