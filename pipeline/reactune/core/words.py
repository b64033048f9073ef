"""Splits text into words for comparing and searching. Each Chinese character is one word."""

import re
import unicodedata
from itertools import pairwise
from typing import Literal

CJK = r"\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
"""The Chinese, Japanese and Korean characters, for use inside a regex character class."""
_ENGLISH = """a about all am an and any are as at be been but by can could did do does for from had
has have he her his how i if in is it its me my of on or our please s she so t tell than thank
thanks that the their them then there these they this to us was we were what when where which who
whom whose why will with would you your hello hey hi kindly question"""
COMMON = frozenset(
    [*_ENGLISH.split(), *"的了吗呢吧啊请问是在和与我你您他她它们这那个么什帮下一谢好"]
)
"""Stop words: English and Chinese words that say nothing about a text's topic."""

_WORD = re.compile(rf"[{CJK}]|[^\W_{CJK}]+")
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_IS_CJK = re.compile(f"[{CJK}]")
_ACCENT = re.compile("[\u0300-\u036f]")
_MANY_MARKS = re.compile(r"((?:[^\w\x00-\x7f]|[\uff9e\uff9f]){64})")


def normalized(form: Literal["NFC", "NFKC", "NFKD"], text: str) -> str:
    """Return the text in a Unicode normal form.

    Python sorts a sequence of combining marks in quadratic time, so a long one is split first.
    """
    if text.isascii():
        return text
    return "".join(unicodedata.normalize(form, part) for part in _MANY_MARKS.split(text))


def fold(text: str) -> str:
    """Return the text in lower case, without accents and without full-width forms."""
    if text.isascii():
        return text.lower()
    unaccented = _ACCENT.sub("", normalized("NFKD", text))
    return normalized("NFC", unaccented).casefold()


def words(text: str) -> list[str]:
    """Return the words of the text in order, each simplified as by `fold`."""
    if text.isascii():
        return _ASCII_WORD.findall(fold(text))
    return _WORD.findall(fold(text))


def has_chinese(text: str) -> bool:
    """Return whether the text holds a Chinese, Japanese or Korean character."""
    return not text.isascii() and bool(_IS_CJK.search(text))


def chinese_pairs(all_words: list[str]) -> list[str]:
    """Return each pair of neighbouring Chinese characters in a result of `words`."""
    return [a + b for a, b in pairwise(all_words) if has_chinese(a) and has_chinese(b)]


def terms(text: str) -> set[str]:
    """Return the words that carry meaning. In Chinese, a pair of characters counts as a word."""
    all_words = words(text)
    if not has_chinese(text):
        return set(all_words) - COMMON
    chinese = {word for word in all_words if has_chinese(word)} - COMMON
    pairs = {a + b for a, b in pairwise(all_words) if a in chinese and b in chinese}
    return (set(all_words) - chinese - COMMON) | (pairs or chinese)
