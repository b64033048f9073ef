"""Lists the values that a reply could take from a text or a result, each in one spelling.

A value is a word, a number, a date or a time. So `$1,234.50` in a reply meets `1234.5` in a result.
"""

import re
from collections import defaultdict
from typing import Any

from reactune.core.words import CJK, fold, terms

_NUMBER = re.compile(rf"(?<![^\W_{CJK}])\d+(?:,\d{{3}}(?!\d))*(?:\.\d+)?")
_DATE_OR_TIME = re.compile(r"(?<![\d:])(?:\d{4}-\d\d-\d\d|\d\d:\d\d)")
_BETWEEN_DATE_AND_TIME = re.compile(r"(?<=\d)t(?=\d\d:)")
_LIST_NUMBER = re.compile(r"^[ \t#*]*\d{1,2}[.)] ", re.MULTILINE)
_COUNTING = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NUMBER_WORDS = {word: str(number) for number, word in enumerate(_COUNTING, start=2)}
_TINY_LENGTH = 2
_MAX_SUMMED = 1e15
_SUM_DECIMALS = 2


def values_in_text(text: str) -> set[str]:
    """Return the values in a text, without stop words and the numbers of a numbered list."""
    text = _BETWEEN_DATE_AND_TIME.sub(" ", _LIST_NUMBER.sub("", fold(text)))
    numbers = {_plain_number(number) for number in _NUMBER.findall(text)}
    words = {_NUMBER_WORDS.get(word, word) for word in terms(text) if not word.isdigit()}
    return numbers | words | set(_DATE_OR_TIME.findall(text))


def values_in_json(value: Any, *, keys: bool = True) -> set[str]:
    """Return the values in parsed JSON. With `keys`, also those in the keys of its objects."""
    texts: list[str] = []
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            waiting.extend(item.values())
            texts.extend(item if keys else ())
        elif isinstance(item, list):
            waiting.extend(item)
        elif item is not None and not isinstance(item, bool):
            texts.append(str(item))
    return values_in_text("\n".join(texts))


def count_and_sums(value: Any) -> set[str]:
    """Return the length of a list or an object, and the sum of each numeric field of its items."""
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list):
        return set()
    sums: defaultdict[str, float] = defaultdict(float)
    for item in value:
        fields = item if isinstance(item, dict) else {"": item}
        for key, number in fields.items():
            if type(number) in (int, float) and abs(number) < _MAX_SUMMED:
                sums[key] += number
    return {_plain_number(f"{abs(n):.{_SUM_DECIMALS}f}") for n in (len(value), *sums.values())}


def is_number(value: str) -> bool:
    """Return whether a value is a number."""
    return value.replace(".", "", 1).isdigit()


def is_tiny(value: str) -> bool:
    """Return whether a value is so short that two texts often share it by chance."""
    return len(value) <= _TINY_LENGTH and value.isascii()


def _plain_number(number: str) -> str:
    whole, _, fraction = number.replace(",", "").partition(".")
    return f"{whole.lstrip('0') or 0}.{fraction.rstrip('0')}".removesuffix(".")
