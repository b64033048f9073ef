"""A total over many tasks, predicted from a few of them."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from reactune_serve.base.json_values import Json


def predict(seen: Sequence[float], total: int, scale: float = 1) -> Json:
    """The sum over `total` tasks, of which `seen` are a random part, with its 95% range."""
    count, rest = len(seen), max(total - len(seen), 0)
    expected = fmean(seen) * total
    # The mean is unsure, and the rest scatter about it.
    error = stdev(seen) * math.sqrt(rest + rest**2 / count) if count > 1 else fmean(seen) * rest
    spread = _student_t(max(count - 1, 1)) * error
    low = max(expected - spread, min(sum(seen), expected))
    return spanning(low * scale, expected * scale, (expected + spread) * scale)


def spanning(low: float, expected: float, high: float) -> Json:
    return {"low": low, "expected": expected, "high": high}


def _student_t(freedom: int) -> float:
    """Return the 97.5% quantile of Student's t distribution."""
    from scipy.special import stdtrit  # Imported late, because scipy is slow to load.

    return float(stdtrit(freedom, 0.975))
