"""Writes shares as percentages, so that rounding never changes what they say."""


def format_share(share: float) -> str:
    """Write a share in whole percent, but never round a part up to all, or down to nothing."""
    if 0.99 < share < 1:
        return "over 99%"
    if 0 < share < 0.01:
        return "under 1%"
    return f"{share:.0%}"


def format_setting(share: float) -> str:
    """Write a share that the user has chosen, with all of its digits."""
    return f"{100 * share:g}%"
