"""Predicts a total over many tasks from a random sample of them."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from reactune_serve.base.json_values import Json


def predict(sample: Sequence[float], total: int, scale: float = 1) -> Json:
    """Predict the sum over `total` tasks, with its 95% range, and multiply it by `scale`.

    `sample` holds the values of a random part of those tasks.
    """
    count = len(sample)
    remaining = max(total - count, 0)
    expected = fmean(sample) * total
    if count > 1:
        # The remaining tasks scatter around the mean, and the mean itself is uncertain.
        standard_error = stdev(sample) * math.sqrt(remaining + remaining**2 / count)
    else:
        standard_error = fmean(sample) * remaining
    spread = _student_t(max(count - 1, 1)) * standard_error
    already_counted = min(sum(sample), expected)
    low = max(expected - spread, already_counted)
    return make_range(low * scale, expected * scale, (expected + spread) * scale)


def make_range(low: float, expected: float, high: float) -> Json:
    """Return a prediction in the form that the estimate's JSON uses."""
    return {"low": low, "expected": expected, "high": high}


def _student_t(degrees_of_freedom: int) -> float:
    """Return the 97.5% quantile of Student's t distribution."""
    from scipy.special import stdtrit  # Imported late, because scipy is slow to load.

    return float(stdtrit(degrees_of_freedom, 0.975))
