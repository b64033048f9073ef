"""Intervals for a success rate, or for the difference of two, that stay valid at every look.

The conversations of each side are divided into strata by what a judge said of them. A person
labels a random sample of each stratum, and the rate is the mean of the strata's rates, weighted by
their sizes. This is stratified prediction-powered inference (Fisch et al., 2024). A judge that
knows nothing only makes the strata alike. A good one makes each nearly pure, and so needs few
labels.

Each stratum gets a likelihood-ratio interval, which also holds when all its labels agree. Their
widths are added in squares (Zou and Donner's MOVER). The critical value follows Robbins' normal
mixture, as in an asymptotic confidence sequence (Waudby-Smith et al., 2024).
`benchmarks/verdicts.py` measures the error rates.

Every function takes arrays. Leading axes hold independent cases, such as simulated trials.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reactune_serve.base.json_values import Json

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

RECENT_WINDOWS = tuple(2**power for power in range(4, 13))
"""A fall is looked for in the last 16 outcomes, the last 32, and so on."""

_ERROR = 0.04
"""It is below 5%, because the mixture is exact only for normal data."""
_MIXTURE_LABELS = 25
"""It makes the intervals narrowest near 200 labels. They are at most 8% wider from 50 to 1,500."""
_FALL_CRITICAL_VALUE = 3.5
"""A fall is looked for again and again, with no end, so one look must very rarely be wrong."""
_NEWTON_STEPS = 3
_TINY = 1e-9


@dataclass(frozen=True)
class Counts:
    """Arrays whose last two axes are the side and the stratum. The student is the first side."""

    sizes: Floats
    """The conversations."""
    labelled: Floats
    """Those of them that were drawn at random, and have a label."""
    good: Floats
    """Those whose label is good."""

    @classmethod
    def of_outcomes(cls, good: ArrayLike, total: ArrayLike) -> "Counts":
        """Return the counts of sides that have one stratum, in which every outcome is known."""
        sizes = np.asarray(total, dtype=float)[..., None]
        return cls(sizes, sizes, np.asarray(good, dtype=float)[..., None])

    @property
    def weights(self) -> Floats:
        """Each stratum's share of its side. A side with no conversation has equal shares."""
        sizes = self.sizes + (self.sizes.sum(-1, keepdims=True) == 0)
        shares: Floats = sizes / sizes.sum(-1, keepdims=True)
        return shares


class Interval(NamedTuple):
    """An estimate, with the ends of its interval."""

    estimate: Floats
    low: Floats
    high: Floats

    def passes(self, margin: float) -> Flags:
        """Return whether a loss of `margin` is ruled out."""
        return self.low > -margin

    def fails(self, margin: float) -> Flags:
        """Return whether the student is surely worse, and seems worse by at least `margin`."""
        return (self.high < 0) & (self.estimate <= -margin)


def interval(counts: Counts) -> Interval:
    """Return the 95% interval of one side's rate, or of the first side's minus the second's."""
    labels = np.maximum(counts.labelled.sum(-1), 1)
    sides = labels.shape[-1]
    # With sides of unequal size, the smaller one says how much is known.
    effective_labels = sides**2 / (1 / labels).sum(-1)
    return _interval_at(counts, critical_value(effective_labels, _ERROR))


def describe_interval(counts: Counts) -> Json:
    """Return the `interval` of one case, and its `estimate` if every side has a label."""
    estimate, low, high = (round(float(value), 4) for value in interval(counts))
    has_labels = counts.labelled.sum(-1).all()
    return {"estimate": estimate if has_labels else None, "interval": [low, high]}


def has_fallen(counts: Counts, margin: float) -> Flags:
    """Return whether the first side's rate is beyond doubt more than `margin` below the other's."""
    return _interval_at(counts, np.asarray(_FALL_CRITICAL_VALUE)).high < -margin


def critical_value(labels: ArrayLike, error: float) -> Floats:
    """Return the number of standard errors that any look ever exceeds with the chance `error`."""
    ratio = np.maximum(labels, 1) / _MIXTURE_LABELS
    value: Floats = np.sqrt((1 + 1 / ratio) * (np.log1p(ratio) - 2 * np.log(error)))
    return value


def upper_bound(rate: ArrayLike, count: ArrayLike, critical: ArrayLike) -> Floats:
    """Return the highest true rate at which `rate` in `count` outcomes is still plausible.

    That is where twice the log of the likelihood ratio reaches the square of `critical`.
    """
    seen = np.clip(rate, _TINY, 1 - _TINY)
    allowed = np.square(critical) / (2 * np.maximum(count, _TINY))
    # Newton's method starts from Wilson's bound, and works on -log(1 - bound). The divergence is
    # convex in that, so every step after the first is at or above the true bound.
    spread = np.sqrt(2 * allowed * seen * (1 - seen) + allowed**2)
    wilson = (seen + allowed + spread) / (1 + 2 * allowed)
    depth = -np.log(np.maximum(1 - wilson, _TINY**2))
    constant = seen * np.log(seen) + (1 - seen) * np.log1p(-seen) - allowed
    for _ in range(_NEWTON_STEPS):
        bound = -np.expm1(-depth)
        excess = constant - seen * np.log(bound) + (1 - seen) * depth
        depth = depth - excess / np.maximum(1 - seen / bound, _TINY**2)
    result: Floats = -np.expm1(-depth)
    return result


def _interval_at(counts: Counts, critical: Floats) -> Interval:
    weights, known = counts.weights, counts.labelled > 0
    rates = np.where(known, counts.good / np.maximum(counts.labelled, _TINY), 0.5)
    in_strata = critical[..., None, None]
    above = known * weights * (upper_bound(rates, counts.labelled, in_strata) - rates)
    below = known * weights * (upper_bound(1 - rates, counts.labelled, in_strata) - (1 - rates))
    side_rates = (weights * rates).sum(-1)
    # The sizes of the strata are a sample too.
    between_strata = (weights * (rates - side_rates[..., None]) ** 2).sum(-1)
    of_sizes = critical**2 * (between_strata / np.maximum(counts.sizes.sum(-1), 1)).sum(-1)
    # A stratum with no label may have any rate.
    unknown = 0.5 * (weights * ~known).sum((-2, -1))

    sides = weights.shape[-2]
    signs = np.array([1, -1][:sides])
    is_first = signs[:, None] > 0
    down = np.sqrt((np.where(is_first, below, above) ** 2).sum((-2, -1)) + of_sizes) + unknown
    up = np.sqrt((np.where(is_first, above, below) ** 2).sum((-2, -1)) + of_sizes) + unknown
    estimate = (signs * side_rates).sum(-1)
    return Interval(estimate, np.maximum(estimate - down, 1 - sides), np.minimum(estimate + up, 1))
