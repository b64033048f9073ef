"""Formats numbers for a reader. An unknown number is shown as `UNKNOWN`."""

import math

from reactune.core.percent import format_share

UNKNOWN = "n/a"


def format_significant(value: float | None, digits: int = 2) -> str:
    """Format a number to `digits` significant digits, and never with an exponent."""
    if value is None:
        return UNKNOWN
    if value == 0:
        return "0"
    places = digits - 1 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def format_usd(value: float | None) -> str:
    """Format US dollars to the cent, or to two significant digits below ten cents."""
    if value is None:
        return UNKNOWN
    if value < 0:
        return f"-{format_usd(-value)}"
    if value >= 0.1:
        return f"${value:,.2f}"
    return f"${format_significant(value)}"


def share(count: int, total: int) -> str:
    """Format a count with its total and percentage, such as `3/4 (75%)`."""
    if not total:
        return UNKNOWN
    return f"{count}/{total} ({format_share(count / total)})"
