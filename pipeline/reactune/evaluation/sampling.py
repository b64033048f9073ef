"""Says in which stratum the next label helps most, and how many more labels a verdict needs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reactune.evaluation.sequential import Counts, Flags, Floats, interval

STRATA = ("success", "failure", None)
"""What the judge said of a conversation, in the order of the last axis of `Counts`."""

_USUAL_RATES = np.array([0.98, 0.3, 0.9])
"""The rate that a forecast assumes for each stratum, until it has labels. No verdict uses it."""
_ASSUMED_LABELS = 4
_TOTALS_TO_TRY = np.geomspace(2, 50_000, 400)
_GROWTHS_TO_TRY = (1, 1.25, 1.5, 2, 3, 5, 10, 30, 100, 300)


class Forecast(NamedTuple):
    """What a verdict still needs, if the rates stay as they seem now."""

    labels: int
    conversations: int
    """It is 0 if the conversations that there are will do."""


def next_stratum(counts: Counts, has_more: Flags, chance: ArrayLike) -> NDArray[np.intp]:
    """Draw one of the strata that have more, given a uniform random number from 0 to 1.

    The labels come to be in proportion to each stratum's size times its deviation, which makes the
    variance least (Neyman). A fixed order would let the person tell the sides apart. The result
    counts through the sides, laid end to end.
    """
    odds = has_more * (counts.weights * _deviations(counts)) ** 2 / (counts.labelled + 1)
    ends = odds.reshape(*odds.shape[:-2], -1).cumsum(-1)
    drawn: NDArray[np.intp] = (ends > np.asarray(chance)[..., None] * ends[..., -1:]).argmax(-1)
    return drawn


def forecast(counts: Counts, margin: float) -> Forecast | None:
    """Return what is needed for a verdict, or None if no practical amount would give one.

    For two sides, a verdict is a pass or a fail. For one, it is a rate that is known to `margin`.
    """
    if _is_decided(counts, margin):
        return Forecast(0, 0)
    rates = _likely_rates(counts)
    shares = counts.weights * np.sqrt(rates * (1 - rates))
    wanted = np.maximum(_TOTALS_TO_TRY[:, None, None] * shares / shares.sum(), counts.labelled)
    for growth in _GROWTHS_TO_TRY:
        sizes = np.broadcast_to(counts.sizes * growth, wanted.shape)
        labelled = np.minimum(np.ceil(wanted), sizes)
        added = labelled - counts.labelled
        decided = _is_decided(Counts(sizes, labelled, counts.good + added * rates), margin)
        if decided.any():
            labels = added[decided.argmax()].sum()
            return Forecast(int(np.ceil(labels)), int(np.ceil(counts.sizes.sum() * (growth - 1))))
    return None


def judge_agreement(counts: Counts) -> dict[str, float | None]:
    """Return the judge's `agreement` with the person, and the `precision` of its successes.

    They are weighted by the sizes of the strata, because the sample is not in proportion to them.
    Each is None until every stratum that it needs has a label.
    """
    sizes, labelled, good = counts.sizes[:, :2], counts.labelled[:, :2], counts.good[:, :2]
    rates = np.divide(good, labelled, out=np.full(sizes.shape, np.nan), where=labelled > 0)
    agreeing = np.where(sizes > 0, sizes * np.abs(rates - [0, 1]), 0)
    return {
        "agreement": _share(agreeing.sum(), sizes.sum()),
        "precision": _share(agreeing[:, 0].sum(), sizes[:, 0].sum()),
    }


def _share(part: float, whole: float) -> float | None:
    if not whole or np.isnan(part):
        return None
    return round(float(part / whole), 4)


def _is_decided(counts: Counts, margin: float) -> Flags:
    result = interval(counts)
    if counts.sizes.shape[-2] == 1:
        return result.high - result.low <= 2 * margin
    return result.passes(margin) | result.fails(margin)


def _deviations(counts: Counts) -> Floats:
    """Return each stratum's standard deviation. A few equal labels do not make it zero."""
    rates = (counts.good + _ASSUMED_LABELS / 2) / (counts.labelled + _ASSUMED_LABELS)
    return np.sqrt(rates * (1 - rates))


def _likely_rates(counts: Counts) -> Floats:
    """Return each stratum's rate, drawn towards that of both sides while it has few labels."""
    good, labelled = counts.good.sum(0), counts.labelled.sum(0)
    usual = _USUAL_RATES[: len(good)]
    pooled = (good + _ASSUMED_LABELS * usual) / (labelled + _ASSUMED_LABELS)
    rates: Floats = (counts.good + _ASSUMED_LABELS * pooled) / (counts.labelled + _ASSUMED_LABELS)
    return rates
