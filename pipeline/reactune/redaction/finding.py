"""Finds keys, e-mail addresses and phone, payment card and Chinese ID numbers in text.

Every pattern is anchored and bounded, so the time is linear in the length of the text.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from reactune.config.data import SensitiveKind


class SensitiveValue(NamedTuple):
    """A sensitive value is a piece of text that must be replaced wherever it occurs."""

    kind: SensitiveKind
    text: str
    prefix_length: int = 0
    """How many leading characters say what kind of key it is, such as `sk-`. They are kept."""


# Keys that their own format gives away.
_KEY_PREFIXES = (
    r"sk-(?:ant-(?:api\d\d-)?|proj-|or-v1-|lf-)?|[srp]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_"
    r"|glpat-|xox[abprs]-|hf_|gsk_|xai-|npm_|pypi-|tvly-|lsv2_|AIza|ya29\.|AKIA|ASIA|AKID|LTAI"
)
_PREFIXED_KEY = re.compile(rf"(?<![A-Za-z0-9_-])({_KEY_PREFIXES})[A-Za-z0-9_-]{{12,512}}")
_JWT = re.compile(r"(?<![\w-])(eyJ)[\w-]{8,4096}\.[\w-]{8,8192}\.[\w-]{0,2048}", re.ASCII)
_PEM_BODY = re.compile(r"PRIVATE KEY-----([A-Za-z0-9+/=\s]{16,16384})")
_MIN_PEM_LINE_LENGTH = 8

# Keys that a name or a position gives away.
_SECRET_NAMES = (
    r"(?:api|access|secret|private|auth|app)[_ -]?key(?:[_-]?id)?|secret|token|passw(?:or)?d|pwd"
    r"|authorization|密码|密钥|令牌"
)
_SECRET_NAME = re.compile(rf"(?:{_SECRET_NAMES})$", re.IGNORECASE)
_HARMLESS_NAME = re.compile(r"(?:page|next|continuation|sync|cursor|[eb]os|pad)[_-]?token$", re.I)
_PASSWORD_NAME = re.compile("pass|pwd|密码", re.IGNORECASE)
_SECRET_VALUE = r"(?!\$)([A-Za-z0-9_+/@#$%!~.*^-]{6,512}+={0,2})(?![(\[])"
_ASSIGNED_SECRET = re.compile(
    rf"(?:(?:{_SECRET_NAMES})[\s\"']{{0,3}}(?:[:=：]|(?:[是为]|is\b)[:：]?)[\s\"']{{0,3}}"
    rf"(?:Bearer |Basic )?|Bearer ){_SECRET_VALUE}",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[\w.%+~-]{0,128}:([\w.%+~!$&*;=^-]{3,128})@", re.ASCII)
_SECRET_NAME_LOOKBACK = 16
_MIN_SECRET_LENGTH = 6
_MIN_NUMERIC_SECRET_LENGTH = 8
_LONG_SECRET_LENGTH = 16
_MIN_CAPITALS_SHARE = 0.25

# The patterns above are slow, so they run only on a text that has one of these, in lower case.
_PREFIX_HINTS = (
    *("sk-", "k_live", "k_test", "whsec", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat"),
    *("glpat", "xox", "hf_", "gsk_", "xai-", "npm_", "pypi-", "tvly", "lsv2", "aiza", "ya29"),
    *("akia", "asia", "akid", "ltai", "eyj"),
)
_NAME_HINTS = ("key", "secret", "token", "passw", "pwd", "authoriz", "bearer", "密", "令牌")

# E-mail addresses. A file name such as `logo@2x.png` is none.
_MAX_LOCAL_PART_LENGTH = 64
_LOCAL_PART = re.compile(r"(?<![A-Za-z0-9._%+-])[A-Za-z0-9._%+-]{1,64}\Z")
_DOMAIN = re.compile(r"@(?:[A-Za-z0-9-]{1,63}\.){1,8}(?!(?:png|jpe?g|gif|svg)\b)[A-Za-z]{2,24}")

DIGIT_SEQUENCE = re.compile(r"\d(?:[ ()-]{0,2}\d|\.(?=\d{3,4}(?!\d))\d){6,}+[Xx]?")
"""Seven or more digits, perhaps with separators. Every sensitive number lies within one."""
_CHINESE_ID = r"[1-8]\d{5}(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d{4}[\dXx]"
_GROUPED_CARD = (
    r"[2-6]\d{3}(?P<gap>[ -])"
    r"(?:\d{4}(?P=gap)\d{4}(?P=gap)\d{4}(?:(?P=gap)\d{3})?"  # 4-4-4-4, or 4-4-4-4-3
    r"|\d{6}(?P=gap)\d{4,5})"  # 4-6-4, or 4-6-5
)
_PLAIN_CARD = r"[2-6]\d{13,18}"
_PHONE = (
    r"(?:(?:\+|00)?86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}"  # A Chinese mobile: 138-1234-5678
    r"|\+[1-9](?:[ ().-]{0,2}\d){7,14}"  # With a country code: +44 20 7946 0958
    r"|(?<!\d-)(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[ .-]\d{4}(?!-\d)"  # (415) 555-2671
    r"|(?<!\d )[2-9]\d\d [2-9]\d\d \d{4}(?! \d)"  # 415 555 2671
    r"|\(?0\d{2,3}[ )-]{1,2}\d{3,4}[ -]?\d{4}"  # With an area code: 010-65529988
)
_SENSITIVE_NUMBER = re.compile(
    r"(?<![A-Za-z\d])(?<!\d\.)"  # It is not the end of a word or of a decimal number,
    rf"(?:(?P<id>{_CHINESE_ID})|(?P<grouped_card>{_GROUPED_CARD})"
    rf"|(?P<plain_card>{_PLAIN_CARD})|(?P<phone>{_PHONE}))"
    r"(?![A-Za-z\d]|\.\d)"  # and not the start of one.
)
_NUMBER_MARGIN = 2
"""How many characters around the digits the pattern must see, such as the `+` before them."""
_LIST_OF_YEARS = re.compile(r"(?:(?:19|20)\d\d[ -]?)+")
_DATE_OR_YEAR_RANGE = re.compile(r"(?:19|20)\d\d-\d\d-\d\d|(?:19|20)\d\d-\d{4}$")
_ROUND_AMOUNT_ENDING = "000000"
_PHONE_NAME = re.compile(r"phone|mobile|(?<![a-z])(?:tel|cell|fax)(?![a-z])|电话|手机", re.I)
_PHONE_NAME_LOOKBACK = 20
_MAX_PHONE_LENGTH = 20

_JSON_ESCAPE = re.compile(r'(?<!\\)\\++(?:u[0-9a-fA-F]{4}|[nrtbf]|(?="))')


def blank_escapes(text: str) -> str:
    """Replace the escapes of JSON that is nested in a string with as many spaces.

    Values are searched for in the result, so that no escape is taken for part of one and changed.
    """
    if "\\" not in text:
        return text
    return _JSON_ESCAPE.sub(lambda match: " " * len(match[0]), text)


def may_hold_key_or_email(text: str) -> bool:
    """Return False if a quick look shows that the text holds no key and no e-mail address."""
    return "@" in text or _contains_any(text.lower(), _PREFIX_HINTS + _NAME_HINTS)


def find_keys(text: str) -> Iterator[SensitiveValue]:
    """Yield the API keys, tokens, private keys and passwords in a text."""
    lowered = text.lower()
    if _contains_any(lowered, _PREFIX_HINTS):
        yield from _find_prefixed_keys(text)
    if _contains_any(lowered, _NAME_HINTS):
        yield from _find_private_keys(text)
        yield from _find_assigned_secrets(text)
    if "://" in text:
        yield from _find_url_passwords(text)


def find_emails(text: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and the text of each e-mail address."""
    for domain in _DOMAIN.finditer(text):
        earliest_start = max(domain.start() - _MAX_LOCAL_PART_LENGTH, 0)
        if local_part := _LOCAL_PART.search(text, earliest_start, domain.start()):
            address = local_part[0].lstrip(".") + domain[0]
            yield domain.end() - len(address), address


def find_numbers(text: str) -> Iterator[SensitiveValue]:
    """Yield the Chinese ID, payment card and phone numbers in a text.

    Digits in no known format count as a phone number if a word such as `phone` precedes them.
    """
    for digits in DIGIT_SEQUENCE.finditer(text):
        start, end = max(digits.start() - _NUMBER_MARGIN, 0), digits.end() + _NUMBER_MARGIN
        matches = list(_SENSITIVE_NUMBER.finditer(text, start, end))
        for match in matches:
            if kind := _classify_number(match):
                yield SensitiveValue(kind, match[0])
        if not matches and _may_be_phone(digits[0]):
            text_before = text[max(digits.start() - _PHONE_NAME_LOOKBACK, 0) : digits.start()]
            if _PHONE_NAME.search(text_before):
                yield SensitiveValue("phone", digits[0])


def find_by_field_name(name: str, value: str) -> Iterator[SensitiveValue]:
    """Yield the key or the phone number in a JSON field, if the field's name says it holds one."""
    if _SECRET_NAME.search(name) and not _HARMLESS_NAME.search(name):
        secret = value.removeprefix("Bearer ").removeprefix("Basic ")
        if len(secret) < _MIN_SECRET_LENGTH or " " in secret:
            return
        is_long = len(secret) >= _LONG_SECRET_LENGTH
        if is_long or _PASSWORD_NAME.search(name) or _looks_random(secret):
            yield SensitiveValue("key", secret)
    elif _PHONE_NAME.search(name):
        digits = DIGIT_SEQUENCE.search(value)
        if digits and _may_be_phone(digits[0]):
            yield SensitiveValue("phone", digits[0])


def passes_luhn(digits: str) -> bool:
    """Return whether the digits pass the Luhn check, as the number of a payment card does."""
    total = 0
    for index, digit in enumerate(reversed(digits)):
        value = int(digit)
        if index % 2 == 1:
            value *= 2
        total += value // 10 + value % 10
    return total % 10 == 0


def _contains_any(text: str, hints: tuple[str, ...]) -> bool:
    return any(map(text.__contains__, hints))  # Faster than a generator, and run on every line.


def _find_prefixed_keys(text: str) -> Iterator[SensitiveValue]:
    for pattern in (_PREFIXED_KEY, _JWT):
        for match in pattern.finditer(text):
            key, prefix = match[0], match[1]
            # An AWS key may have only capitals, which does not look random.
            if prefix == "AKIA" or _looks_random(key.removeprefix(prefix)):
                yield SensitiveValue("key", key, len(prefix))


def _find_private_keys(text: str) -> Iterator[SensitiveValue]:
    """Yield each line of a PEM private key as a value of its own."""
    for match in _PEM_BODY.finditer(text):
        for line in match[1].split():
            if len(line) >= _MIN_PEM_LINE_LENGTH:
                yield SensitiveValue("key", line)


def _find_assigned_secrets(text: str) -> Iterator[SensitiveValue]:
    """Yield the values in phrases such as `api_key=...`, `password is ...` and `Bearer ...`."""
    for match in _ASSIGNED_SECRET.finditer(text):
        # The match starts at `token` in `next_page_token`, so the name is read from before it.
        name_start = max(match.start() - _SECRET_NAME_LOOKBACK, 0)
        name = text[name_start : match.start() + len("token")]
        value = match[1].rstrip(".")
        if not value or _HARMLESS_NAME.search(name):
            continue
        is_quoted = text[match.start(1) - 1] in "\"'"
        is_surely_password = _PASSWORD_NAME.match(match[0]) and (is_quoted or value.isdigit())
        if is_surely_password or _looks_random(value):
            yield SensitiveValue("key", value)


def _find_url_passwords(text: str) -> Iterator[SensitiveValue]:
    for match in _URL_PASSWORD.finditer(text):
        password = match[1]
        if _looks_random(password):
            yield SensitiveValue("key", password)
        else:
            # A password such as `postgres` is a secret only where it stands as one.
            yield SensitiveValue("key", f":{password}@")


def _classify_number(match: re.Match[str]) -> SensitiveKind | None:
    """Return the kind of a number in a sensitive format, or None if it is harmless after all."""
    number = match[0]
    if match["id"]:
        return "id"
    if number.endswith(_ROUND_AMOUNT_ENDING) or _LIST_OF_YEARS.fullmatch(number):
        return None
    if match["phone"]:
        return "phone"
    if match["grouped_card"] or passes_luhn(number):
        return "card"
    return None


def _may_be_phone(number: str) -> bool:
    return len(number) <= _MAX_PHONE_LENGTH and not _DATE_OR_YEAR_RANGE.match(number)


def _looks_random(value: str) -> bool:
    """Tell a secret from a word, a short number, or a name in code such as `self.api_key`."""
    if value.isdigit():
        return len(value) >= _MIN_NUMERIC_SECRET_LENGTH
    if any(char.isdigit() for char in value):
        return True
    if len(value) < _LONG_SECRET_LENGTH:
        return False
    capitals = sum(char.isupper() for char in value)
    return _MIN_CAPITALS_SHARE * len(value) <= capitals < len(value)
