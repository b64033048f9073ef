"""Chooses how many tokens a server takes for a prompt and its reply together."""

import re

from reactune_serve.model.folder import Servable

MIN_LENGTH = 4096
_GROWTH = 2
"""A live conversation may be this many times as long as the longest trained one."""
_REPLY_TOKENS = 1024
_UNTUNED_LENGTH = 32_768
_LENGTH_THAT_FITS = re.compile(r"estimated maximum model length is (\d+)")


def choose_length(model: Servable, wanted: int | None) -> int:
    """Return `wanted`, or else a length that follows the data, within the model's limit."""
    length = wanted or max(_length_for(served) for served in (model, *model.other_adapters))
    return min(length, model.context_length or length)


def length_that_fits(log: str) -> int:
    """Return the length that a server which failed to start has memory for, or 0 if unknown."""
    estimate = _LENGTH_THAT_FITS.search(log)
    return int(estimate[1]) if estimate else 0


def _length_for(model: Servable) -> int:
    length = max(MIN_LENGTH, _GROWTH * model.longest_tokens + _REPLY_TOKENS)
    if model.rank:
        return length
    # A model that was not tuned is also sent the whole prompt and some examples.
    return max(_UNTUNED_LENGTH, _GROWTH * length)
