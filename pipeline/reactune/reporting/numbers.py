"""Figures as a reader wants them."""

import math

UNKNOWN = "n/a"


def rounded(value: float | None, digits: int = 2) -> str:
    """To so many significant digits, and never with an exponent."""
    if not value:
        return UNKNOWN if value is None else "0"
    places = digits - 1 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def usd(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    text = f"{abs(value):,.2f}" if abs(value) >= 0.1 else rounded(abs(value))
    return f"{'-' if value < 0 else ''}${text}"


def share(count: int, total: int) -> str:
    return f"{count}/{total} ({count / total:.0%})" if total else UNKNOWN
