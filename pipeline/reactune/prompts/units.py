"""Cuts a prompt into the units that are compared: sentences, and tokens within them.

A date or an id is one token. Otherwise the year of `2026-12-01` would look like fixed text in
every recording that is shorter than a year.
"""

import re

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_WEEKDAY = (
    r"(?:(?:(?:Mon|Diens|Donners|Frei|Sams|Sonn)tag|Mittwoch|(?:[Ll]un|[Mm]ar|[Mm]ercre|[Jj]eu)di"
    r"|[Vv]endredi|[Ss]amedi|[Dd]imanche|[Ll]unes|[Mm]artes|[Mm]iércoles|[Jj]ueves|[Vv]iernes"
    r"|[Ss]ábado|[Dd]omingo|(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?)\b"
    r"|(?:星期|礼拜|周)[一二三四五六日天]|[月火水木金土日]曜日|[월화수목금토일]요일"
    r"|วัน[\u0e00-\u0e7f]{3,8}ที่)"
)
_SHORT_WEEKDAY = rf" ?[(（](?:{_WEEKDAY}|[月火水木金土日월화수목금토일])[)）]"
_ORDINAL = r"\d\d?(?:st|nd|rd|th|er|\.)?"
_DAY = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"
    r"|(?:\d{4} ?[年년] ?)?\d\d? ?[月월] ?\d\d? ?[日号일]"
    rf"|{_MONTH} {{1,2}}\d\d?(?:st|nd|rd|th)?(?:,? \d{{4}})?"
    rf"|{_ORDINAL} (?:of |de )?(?:[^\W\d]|[\u0e00-\u0e7f]){{3,12}}\.?,? (?:de |พ\.ศ\. )?\d{{4}}"
    rf"|{_ORDINAL} (?:of )?{_MONTH}(?<!\.))"
)
_TIME = (
    r"\d\d?:\d\d(?::\d\d(?:\.\d{1,9})?)?(?: ?[AaPp][Mm])?(?: (?:UTC|[A-Z]{2,3}T)\b)?"
    r"(?:Z| ?[+-]\d\d:?\d\d)?(?: 2\d{3})?"
)
_DATE = (
    rf"(?:(?:{_WEEKDAY},? (?:the |der |den |le |el )?)?{_DAY}"
    rf"(?:[ ,，]{{0,2}}{_WEEKDAY}|{_SHORT_WEEKDAY})?"
    rf"(?:(?:T|,? | at )?{_TIME})?|{_WEEKDAY}|{_TIME})(?!\d)"
)
DATE = re.compile(_DATE)
"""Matches a day, a weekday, a time, or all of them together."""

_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese put no space between words.
_WORD = rf"[^\W{_UNSPACED}]++(?:[-.:/@+'][^\W{_UNSPACED}]++)*+"
_PHONE = r"\+\d[\d ()-]{5,18}\d"
_TOKEN = re.compile(rf"[ \t]*+(?:{_DATE}|{_PHONE}|{_WORD}|\S)|[ \t]++|\s")
_SPACED_WORD = re.compile(rf"[^\W\d{_UNSPACED}]+")
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
# The full stop in "Mrs. J. Smith" or in "1. Dezember 2026" ends no sentence.
_SENTENCE_END = re.compile(
    r"[.!?](?<!\b[A-Z].)(?<!\b[A-Z][a-z].)(?<!\b[A-Z][a-z][a-z].)(?=\s|$)"
    r"(?!(?<=\d\.) [^\W\d]{3,12} \d{4})|[。！？；\n]"
)
_AFTER_SENTENCE = re.compile(rf"(?:{_SENTENCE_END.pattern})\s*")


def tokens(text: str) -> list[str]:
    """Return the words, dates and signs of a text, each with the spaces before it."""
    return _TOKEN.findall(text)


def sentences(text: str) -> list[str]:
    """Return the sentences and lines of a text, each with the white space after it."""
    ends = [match.end() for match in _AFTER_SENTENCE.finditer(text)]
    parts = (text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [part for part in parts if part]


def ends_a_sentence(text: str) -> bool:
    """Return whether a sentence or a line ends anywhere in the text."""
    return _SENTENCE_END.search(text) is not None


def count_words(text: str) -> float:
    """Return the number of words in a text. Two Chinese characters count as one word."""
    return len(_SPACED_WORD.findall(text)) + len(_UNSPACED_CHARACTER.findall(text)) / 2


def phrases(text: str, size: int = 3) -> set[tuple[str, ...]]:
    """Return every run of `size` tokens in a text, or the whole of a shorter text."""
    words = [word for token in tokens(text) if (word := token.strip())]
    if not words:
        return set()
    return set(zip(*(words[start:] for start in range(size)), strict=False)) or {tuple(words)}
