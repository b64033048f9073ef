"""Finds API keys, tokens, private keys and passwords in text."""

import re
from collections.abc import Iterator
from functools import lru_cache

from reactune.redaction.values import SensitiveValue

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
    r"(?:api|access|secret|private|auth|app)[_ -]?key(?:[_-]?id)?|secret|token|passw(?:or)?d"
    r"|(?<=_)pass|pwd|authorization|密码|密钥|令牌"
)
_SECRET_NAME = re.compile(rf"(?:{_SECRET_NAMES})$", re.IGNORECASE)
_HARMLESS_NAME = re.compile(
    r"(?:page|next|continuation|sync|cursor|[eb]os|pad|max|total)[_-]?token$", re.I
)
_PASSWORD_NAME = re.compile("pass|pwd|密码", re.IGNORECASE)
_SECRET_VALUE = r"(?!\$)((?:[A-Za-z0-9_+/@#$%!~.*^-]|&(?!\w{1,64}=)){6,512}+={0,2})(?![(\[])"
_ASSIGNED_SECRET = re.compile(
    rf"(?:(?:{_SECRET_NAMES})[\s\"']{{0,3}}(?:[:=：]|(?:[是为]|is\b)[:：]?)[\s\"']{{0,3}}"
    rf"(?:Bearer |Basic )?|Bearer |(?<=--)password |password for \S{{1,64}} is ){_SECRET_VALUE}",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[\w.%+~-]{0,128}:([\w.%+~!$&*;=^-]{3,128})@", re.ASCII)
_NO_SECRET = re.compile(r"(?i:string|password|required)|/\w+/[\w/.-]+|0x[0-9a-fA-F]{40}")
"""A type in a schema, a path as in `PWD=`, and the public address of a crypto token."""
_TOLD_PASSWORD = re.compile(
    r"\b(?:my|our|the|new|her|his) (?:\w+ )?password is:? \Z", re.IGNORECASE
)
_LABELLED_WORD = re.compile(
    r"(?:(?i:passw(?:or)?d|pwd)(?:: ?|=|： ?)|密码(?:[是为][:：]?|[:：]) ?)[A-Z]?[a-z]+\.?"
)
"""A password that is one plain word. Code has spaces around its `=`, or a name of several words."""
_PLACEHOLDER = re.compile(
    r"\w*(?:pass|pwd|value|text|string|char)\w*|boolean|number|object|integer|change|update", re.I
)
_NEXT_WORD = re.compile(r" (?!and\b)\w")
_DESCRIPTION = re.compile(
    r"\w*(?:ed|ing|ble|ive|ory|ary|ect|lid|ent|ten|own|ure|ong|ort|mple|ique|cret|vate|dden)"
    r"|broken|stolen|complex|optional|random|unsafe|unset|\W*\w{0,5}",
    re.IGNORECASE,
)
_WORDS = r"_{0,2}[A-Za-z](?:64)?[a-z]{0,20}(?:[_A-Z][a-z]{1,20}){0,6}_?\d{0,2}"
_VARIABLE = re.compile(_WORDS)
_DOTTED_NAME = re.compile(rf"{_WORDS}(?:\.{_WORDS}){{1,6}}")
_CALL_LOOKBACK = 200
_MAX_NAME_LENGTH = 64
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
_NAME_HINTS = (
    "key",
    "secret",
    "token",
    "passw",
    "_pass",
    "pwd",
    "authoriz",
    "bearer",
    "密",
    "令牌",
)


def may_hold_key(text: str) -> bool:
    """Return False if a quick look shows that the text holds no key."""
    return _contains_any(text.lower(), _PREFIX_HINTS + _NAME_HINTS)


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


def find_key_in_field(name: str, value: str) -> Iterator[SensitiveValue]:
    """Yield the key in a JSON field, if the field's name says that it holds one."""
    if not _names_a_secret(name[-_MAX_NAME_LENGTH:]):
        return
    secret = value.removeprefix("Bearer ").removeprefix("Basic ")
    if len(secret) < _MIN_SECRET_LENGTH or " " in secret or _NO_SECRET.fullmatch(secret):
        return
    is_long = len(secret) >= _LONG_SECRET_LENGTH
    if is_long or _PASSWORD_NAME.search(name) or _looks_random(secret):
        yield SensitiveValue("key", secret)


@lru_cache(maxsize=1024)
def _names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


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
        if not value or _HARMLESS_NAME.search(name) or _NO_SECRET.fullmatch(value):
            continue
        is_quoted = text[match.start(1) - 1] in "\"'"
        is_variable = match[0].startswith(("PASSWORD=", "PASSWD="))  # In an environment file.
        is_surely_password = _PASSWORD_NAME.match(match[0]) and (
            is_quoted or is_variable or value.isdigit()
        )
        if is_surely_password or _is_told_password(text, match, value):
            yield SensitiveValue("key", value)
        elif _looks_random(value):
            is_code = not is_quoted and _is_name_in_code(text, match, value)
            yield SensitiveValue("key", value, is_harmless=is_code)


def _is_told_password(text: str, match: re.Match[str], value: str) -> bool:
    """Return whether "my password is" or "password:" has a word that does not describe it."""
    before = text[max(match.start() - _SECRET_NAME_LOOKBACK, 0) : match.start(1)]
    is_labelled = _LABELLED_WORD.fullmatch(match[0]) and not (
        _PLACEHOLDER.fullmatch(value) or _is_argument(text, match)
    )
    is_told = is_labelled or _TOLD_PASSWORD.search(before)
    ends_phrase = not _NEXT_WORD.match(text, match.start(1) + len(value))
    return bool(is_told and ends_phrase and not _DESCRIPTION.fullmatch(value))


def _is_name_in_code(text: str, match: re.Match[str], value: str) -> bool:
    """Return whether an assigned value is a variable, as in `Box(secret=box1.secret)`."""
    if _DOTTED_NAME.fullmatch(value):
        return not _PASSWORD_NAME.match(match[0]) or _is_argument(text, match)
    return bool(_VARIABLE.fullmatch(value)) and _is_argument(text, match)


def _is_argument(text: str, match: re.Match[str]) -> bool:
    """Return whether the assignment stands in the parentheses of a call."""
    line = text[max(match.start() - _CALL_LOOKBACK, 0) : match.start()]
    is_in_call = "=" in match[0] and line.count("(") > line.count(")")
    return is_in_call and text[match.end() : match.end() + 1] in ",)"


def _find_url_passwords(text: str) -> Iterator[SensitiveValue]:
    for match in _URL_PASSWORD.finditer(text):
        password = match[1]
        if _looks_random(password):
            yield SensitiveValue("key", password)
        else:
            # A password such as `postgres` is a secret only where it stands as one.
            yield SensitiveValue("key", f":{password}@")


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
