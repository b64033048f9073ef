"""Predicts a total over many tasks from a random sample of them."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from reactune_serve.base.json_values import Json

_LONG_RUN = 3
"""A run that goes wrong is often this many times as long as the mean."""


def predict(sample: Sequence[float], total: int, scale: float = 1) -> Json:
    """Predict the sum over `total` tasks, with its 95% range, and multiply it by `scale`.

    `sample` holds the values of a random part of those tasks. A small sample often has none of the
    few long runs. So the upper end is that of a sample with one more long run.
    """
    remaining = max(total - len(sample), 0)
    expected = fmean(sample) * total
    counted = min(sum(sample), expected)
    low, high = _range_of_rest(sample, remaining)
    _, wary_high = _range_of_rest([*sample, max(*sample, _LONG_RUN * fmean(sample))], remaining)
    return make_range(
        (counted + low) * scale, expected * scale, (counted + max(high, wary_high)) * scale
    )


def predict_count(sample: Sequence[bool], total: int) -> Json:
    """Predict how many of `total` tasks are true, with its 95% range.

    Two more of each value are assumed (Agresti and Coull), so a sample of one value is not certain.
    """
    remaining = max(total - len(sample), 0)
    expected = fmean(sample) * total
    counted = min(sum(sample), expected)
    low, high = _range_of_rest([*sample, 0, 0, 1, 1], remaining)
    low, high = counted + low, counted + min(high, remaining)
    return make_range(min(low, expected), expected, max(high, expected))


def make_range(low: float, expected: float, high: float) -> Json:
    """Return a prediction in the form that the estimate's JSON uses."""
    return {"low": low, "expected": expected, "high": high}


def _range_of_rest(sample: Sequence[float], remaining: int) -> tuple[float, float]:
    """Return Student's 95% range for the sum of `remaining` more values like those of `sample`."""
    from scipy.special import stdtrit  # Imported late, because scipy is slow to load.

    count, mean = len(sample), fmean(sample)
    if count > 1:
        # The remaining tasks scatter around the mean, and the mean itself is uncertain.
        standard_error = stdev(sample) * math.sqrt(remaining + remaining**2 / count)
    else:
        standard_error = mean * remaining
    spread = float(stdtrit(max(count - 1, 1), 0.975)) * standard_error
    return max(mean * remaining - spread, 0), mean * remaining + spread
