"""Tells a limit that passes within a minute from a quota that is used up.

Providers use the same words for both. Gemini and DashScope say "exceeded your current quota" for a
limit per minute, and OpenAI says it when the credit is gone.
"""

import re
from typing import Literal

Quota = Literal["minute", "day", "credit", "unclear"]

_ANY_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credit)|exceeded your current quota|credit balance|arrear"
    r"|billing[_ ]hard|余额不足|欠费",
    re.IGNORECASE,
)
_SIGNS: dict[Quota, str] = {
    "credit": r"platform\.openai\.com|limit: 0\b",
    "day": r"per[ _-]?day",
    "minute": r"per[ _-]?min|\b[RT]PM\b|#token-limit|retryDelay|retry in \d",
    "unclear": r"exceeded your current quota",
}
"""What the body of a 429 holds for each kind. The first match decides."""
_WAIT = re.compile(r'(?:"retryDelay":\s*"|retry in )(\d+(?:\.\d+)?)s\b')


def read_quota(status: int, body: str) -> Quota | None:
    """Return the kind of quota that a response reports, or None if it reports none."""
    if status == 402:
        return "credit"
    if not 400 <= status < 500 or not _ANY_QUOTA.search(body):
        return None
    if status == 429:
        for quota, sign in _SIGNS.items():
            if re.search(sign, body, re.IGNORECASE):
                return quota
    return "credit"


def wait_in_body(body: str) -> float | None:
    """Return the seconds of waiting that an error's body asks for, as Gemini's does."""
    if match := _WAIT.search(body):
        return float(match[1])
    return None
