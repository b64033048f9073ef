"""Text as words, with each Chinese character a word of its own."""

import re
import unicodedata
from itertools import pairwise
from typing import Literal

CJK = r"\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_ENGLISH = """a about all am an and any are as at be been but by can could did do does for from had
has have he her his how i if in is it its me my of on or our please s she so t tell than thank
thanks that the their them then there these they this to us was we were what when where which who
whom whose why will with would you your hello hey hi kindly question"""
COMMON = frozenset(
    [*_ENGLISH.split(), *"的了吗呢吧啊请问是在和与我你您他她它们这那个么什帮下一谢好"]
)

_WORD = re.compile(rf"[{CJK}]|[^\W_{CJK}]+")
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_IS_CJK = re.compile(f"[{CJK}]")
_ACCENT = re.compile("[\u0300-\u036f]")
_MANY_MARKS = re.compile(r"((?:[^\w\x00-\x7f]|[\uff9e\uff9f]){64})")


def normalized(form: Literal["NFC", "NFKC", "NFKD"], text: str) -> str:
    """Python sorts a run of combining marks in quadratic time, so a long one is taken in parts."""
    if text.isascii():
        return text
    return "".join(unicodedata.normalize(form, part) for part in _MANY_MARKS.split(text))


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = _ACCENT.sub("", normalized("NFKD", text))
    return normalized("NFC", bare).casefold()


def words(text: str) -> list[str]:
    return (_ASCII_WORD if text.isascii() else _WORD).findall(fold(text))


def has_chinese(text: str) -> bool:
    return not text.isascii() and bool(_IS_CJK.search(text))


def chinese_pairs(listed: list[str]) -> list[str]:
    return [a + b for a, b in pairwise(listed) if has_chinese(a) and has_chinese(b)]


def terms(text: str) -> set[str]:
    """The words that carry meaning. For Chinese, each pair of characters stands for a word."""
    listed = words(text)
    if not has_chinese(text):
        return set(listed) - COMMON
    chinese = {word for word in listed if has_chinese(word)} - COMMON
    pairs = {a + b for a, b in pairwise(listed) if a in chinese and b in chinese}
    return (set(listed) - chinese - COMMON) | (pairs or chinese)
