"""Finds keys, e-mail addresses and phone, card and Chinese ID numbers in text.

Every pattern is anchored and bounded, so the time is linear in the text.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from reactune.config.data import SensitiveKind


class Found(NamedTuple):
    kind: SensitiveKind
    value: str
    keeps: int = 0
    """Leading characters that say what kind of key it is."""


_PREFIXES = (
    r"sk-(?:ant-(?:api\d\d-)?|proj-|or-v1-|lf-)?|[srp]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_"
    r"|glpat-|xox[abprs]-|hf_|gsk_|xai-|npm_|pypi-|tvly-|lsv2_|AIza|ya29\.|AKIA|ASIA|AKID|LTAI"
)
_PREFIXED = re.compile(rf"(?<![A-Za-z0-9_-])({_PREFIXES})[A-Za-z0-9_-]{{12,512}}")
_JWT = re.compile(r"(?<![\w-])(eyJ)[\w-]{8,4096}\.[\w-]{8,8192}\.[\w-]{0,2048}", re.ASCII)
_PEM = re.compile(r"PRIVATE KEY-----([A-Za-z0-9+/=\s]{16,16384})")
_NAMES = (
    r"(?:api|access|secret|private|auth|app)[_ -]?key(?:[_-]?id)?|secret|token|passw(?:or)?d|pwd"
    r"|authorization|密码|密钥|令牌"
)
SECRET_NAME = re.compile(rf"(?:{_NAMES})$", re.IGNORECASE)
_NOT_SECRET = re.compile(r"(?:page|next|continuation|sync|cursor|[eb]os|pad)[_-]?token$", re.I)
_VALUE = r"(?!\$)([A-Za-z0-9_+/@#$%!~.*^-]{6,512}+={0,2})(?![(\[])"
_ASSIGNED = re.compile(
    rf"(?:(?:{_NAMES})[\s\"']{{0,3}}(?:[:=：]|(?:[是为]|is\b)[:：]?)[\s\"']{{0,3}}"
    rf"(?:Bearer |Basic )?|Bearer ){_VALUE}",
    re.IGNORECASE,
)
_PASSWORD = re.compile("pass|pwd|密码", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[\w.%+~-]{0,128}:([\w.%+~!$&*;=^-]{3,128})@", re.ASCII)
_YEARS = re.compile(r"(?:(?:19|20)\d\d[ -]?)+")
_ROUND = "0" * 6
_LOCAL_PART = re.compile(r"(?<![A-Za-z0-9._%+-])[A-Za-z0-9._%+-]{1,64}\Z")
_DOMAIN = re.compile(r"@(?:[A-Za-z0-9-]{1,63}\.){1,8}(?!(?:png|jpe?g|gif|svg)\b)[A-Za-z]{2,24}")
DIGITS = re.compile(r"\d(?:[ ()-]{0,2}\d|\.(?=\d{3,4}(?!\d))\d){6,}+[Xx]?")
_START = r"(?<![A-Za-z\d])(?<!\d\.)"
_END = r"(?![A-Za-z\d]|\.\d)"
_NUMBERS = re.compile(
    rf"{_START}(?:(?P<id>[1-8]\d{{5}}(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d{{4}}[\dXx])"
    r"|(?P<grouped>[2-6]\d{3}(?P<gap>[ -])(?:\d{4}(?P=gap)\d{4}(?P=gap)\d{4}(?:(?P=gap)\d{3})?"
    r"|\d{6}(?P=gap)\d{4,5}))"
    r"|(?P<card>[2-6]\d{13,18})"
    r"|(?P<phone>(?:(?:\+|00)?86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}"
    r"|\+[1-9](?:[ ().-]{0,2}\d){7,14}"
    r"|(?<!\d-)(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[ .-]\d{4}(?!-\d)"
    r"|(?<!\d )[2-9]\d\d [2-9]\d\d \d{4}(?! \d)"
    r"|\(?0\d{2,3}[ )-]{1,2}\d{3,4}[ -]?\d{4})"
    rf"){_END}"
)
PHONE_NAME = re.compile(r"phone|mobile|(?<![a-z])(?:tel|cell|fax)(?![a-z])|电话|手机", re.I)
_KEY_HINTS = (
    *("sk-", "k_live", "k_test", "whsec", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat"),
    *("glpat", "xox", "hf_", "gsk_", "xai-", "npm_", "pypi-", "tvly", "lsv2", "aiza", "ya29"),
    *("akia", "asia", "akid", "ltai", "eyj"),
)
_NAME_HINTS = ("key", "secret", "token", "passw", "pwd", "authoriz", "bearer", "密", "令牌")
_ESCAPE = re.compile(r'(?<!\\)\\++(?:u[0-9a-fA-F]{4}|[nrtbf]|(?="))')


def without_escapes(text: str) -> str:
    """Blank the escapes of JSON that is nested in a string, so that none is ever changed."""
    return _ESCAPE.sub(lambda match: " " * len(match[0]), text) if "\\" in text else text


def may_hold_keys(text: str) -> bool:
    return "@" in text or any(map(text.lower().__contains__, _KEY_HINTS + _NAME_HINTS))


def find_keys(text: str) -> Iterator[Found]:
    folded = text.lower()
    if any(hint in folded for hint in _KEY_HINTS):
        for pattern in (_PREFIXED, _JWT):
            for match in pattern.finditer(text):
                if _looks_random(match[0][len(match[1]) :]) or match[1] == "AKIA":
                    yield Found("key", match[0], len(match[1]))
    if any(hint in folded for hint in _NAME_HINTS):
        for match in _PEM.finditer(text):
            yield from (Found("key", line) for line in match[1].split() if len(line) > 7)
        for match in _ASSIGNED.finditer(text):
            name = text[max(match.start() - 16, 0) : match.start() + len("token")]
            value, quoted = match[1].rstrip("."), text[match.start(1) - 1] in "\"'"
            certain = _PASSWORD.match(match[0]) and (quoted or value.isdigit())
            if value and (certain or _looks_random(value)) and not _NOT_SECRET.search(name):
                yield Found("key", value)
    for match in _URL_PASSWORD.finditer(text) if "://" in text else ():
        # A password such as `postgres` is a secret only where it stands as one.
        yield Found("key", match[1] if _looks_random(match[1]) else f":{match[1]}@")


def find_emails(text: str) -> Iterator[tuple[int, str]]:
    """Each address with its offset."""
    for domain in _DOMAIN.finditer(text):
        if local := _LOCAL_PART.search(text, max(domain.start() - 64, 0), domain.start()):
            address = local[0].lstrip(".") + domain[0]
            yield domain.end() - len(address), address


def find_numbers(text: str) -> Iterator[Found]:
    for stretch in DIGITS.finditer(text):
        start, taken = stretch.start(), False
        for match in _NUMBERS.finditer(text, max(start - 2, 0), stretch.end() + 2):
            taken = True
            if match["id"]:
                yield Found("id", match[0])
            elif match[0].endswith(_ROUND) or _YEARS.fullmatch(match[0]):
                continue
            elif match["phone"]:
                yield Found("phone", match[0])
            elif match["grouped"] or luhn(match[0]):
                yield Found("card", match[0])
        if (
            not taken
            and _is_phone(stretch[0])
            and PHONE_NAME.search(text[max(start - 20, 0) : start])
        ):
            yield Found("phone", stretch[0])


def find_named(name: str, value: str) -> Iterator[Found]:
    """What only its field's name gives away."""
    if SECRET_NAME.search(name) and not _NOT_SECRET.search(name):
        secret = value.removeprefix("Bearer ").removeprefix("Basic ")
        certain = _PASSWORD.search(name) or len(secret) >= 16
        if len(secret) >= 6 and " " not in secret and (certain or _looks_random(secret)):
            yield Found("key", secret)
    elif PHONE_NAME.search(name) and (number := DIGITS.search(value)) and _is_phone(number[0]):
        yield Found("phone", number[0])


def luhn(digits: str) -> bool:
    doubled = (int(digit) * (1 + index % 2) for index, digit in enumerate(reversed(digits)))
    return sum(value // 10 + value % 10 for value in doubled) % 10 == 0


def _is_phone(number: str) -> bool:
    return len(number) <= 20 and not re.match(
        r"(?:19|20)\d\d-\d\d-\d\d|(?:19|20)\d\d-\d{4}$", number
    )


def _looks_random(value: str) -> bool:
    """Words, and names in code such as `self.api_key`, are no secrets."""
    if any(char.isdigit() for char in value):
        return len(value) >= 8 or not value.isdigit()
    return len(value) >= 16 and sum(char.isupper() for char in value) * 4 >= len(value) > sum(
        char.isupper() for char in value
    )
