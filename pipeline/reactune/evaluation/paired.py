"""The difference between two success rates on the same tasks, and the test of non-inferiority.

The interval inverts Tango's score test (Statistics in Medicine 17, 1998). That test keeps its
confidence level with few tasks, and also when the two arms differ on no task.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

_Z_95 = NormalDist().inv_cdf(0.975)
_Z_POWER = NormalDist().inv_cdf(0.85)
_MIN_VARIANCE = 1e-18
_MIN_ROOM = 1e-9
_BISECTION_STEPS = 50


@dataclass(frozen=True)
class Pairs:
    """Counts how a candidate and a reference did on the same tasks."""

    tasks: int
    gains: int
    """The tasks that only the candidate got right."""
    losses: int
    """The tasks that only the reference got right."""

    @property
    def difference(self) -> float:
        """The candidate's success rate minus the reference's."""
        return (self.gains - self.losses) / self.tasks

    def interval(self) -> tuple[float, float]:
        """Return the 95% confidence interval of `difference`."""
        return self._find_bound(-1.0, _Z_95), self._find_bound(1.0, -_Z_95)

    def verdict(self, margin: float) -> Literal["pass", "fail", "too_few_tasks"]:
        """Return `pass` if the interval rules out a loss of `margin`.

        Otherwise it is `fail` if the candidate is clearly worse, or if there were enough tasks.
        """
        if self._z_score(-margin) > _Z_95:
            return "pass"
        clearly_worse = self.difference <= -margin and self._z_score(0) < -_Z_95
        if clearly_worse or self.tasks >= self.tasks_needed(margin):
            return "fail"
        return "too_few_tasks"

    def tasks_needed(self, margin: float) -> int:
        """Return the number of tasks with which an equal candidate passes 85% of the time."""
        differing = self.gains + self.losses
        # The share of tasks on which the arms differ is raised by one standard error, because a
        # few tasks can easily show too little disagreement.
        error = math.sqrt(differing * (1 - differing / self.tasks) + 0.25)
        share = (differing + 0.5 + error) / (self.tasks + 1)
        deviation_at_margin = math.sqrt(_variance(share / 2, share / 2, -margin))
        deviation_if_equal = math.sqrt(share)
        spread = _Z_95 * deviation_at_margin + _Z_POWER * deviation_if_equal
        return math.ceil((spread / margin) ** 2)

    def tasks_needed_as_seen(self, margin: float) -> int | None:
        """Return the number of tasks with which a candidate like this one passes 85% of the time.

        It is None if the difference seen is a loss of the margin or more.
        """
        room = self.difference + margin
        if room <= _MIN_ROOM:
            return None
        # Half a task is added to each count, because a few tasks can show no disagreement at all.
        gain_rate, loss_rate = (
            (count + 0.5) / (self.tasks + 1) for count in (self.gains, self.losses)
        )
        deviation_at_margin = math.sqrt(_variance(gain_rate, loss_rate, -margin))
        deviation_as_seen = math.sqrt(gain_rate + loss_rate - (gain_rate - loss_rate) ** 2)
        spread = _Z_95 * deviation_at_margin + _Z_POWER * deviation_as_seen
        return max(math.ceil((spread / room) ** 2), self.tasks + 1)

    def difference_needed(self, margin: float, later_tasks: int, chance: float) -> float:
        """Return the `difference` with which a later test, on other tasks, passes with `chance`.

        Both these tasks and the later ones are samples, so the luck of both is allowed for.
        """
        gain_rate, loss_rate = self.gains / self.tasks, self.losses / self.tasks
        error_at_margin = math.sqrt(_variance(gain_rate, loss_rate, -margin) / later_tasks)
        lowest_that_passes = _Z_95 * error_at_margin - margin
        variance = gain_rate + loss_rate - self.difference**2
        error_of_both = math.sqrt(variance * (1 / self.tasks + 1 / later_tasks))
        return lowest_that_passes + NormalDist().inv_cdf(chance) * error_of_both

    def _z_score(self, true_difference: float) -> float:
        """Return how many standard errors the observed difference lies above this one."""
        variance = _variance(self.gains / self.tasks, self.losses / self.tasks, true_difference)
        standard_error = math.sqrt(max(variance, _MIN_VARIANCE) / self.tasks)
        return (self.difference - true_difference) / standard_error

    def _find_bound(self, outside: float, critical_score: float) -> float:
        """Bisect between `difference` and `outside` for the last value that the test accepts."""
        inside = self.difference
        for _ in range(_BISECTION_STEPS):
            middle = (inside + outside) / 2
            if self._z_score(middle) / critical_score > 1:
                outside = middle
            else:
                inside = middle
        return inside


def _variance(gain_rate: float, loss_rate: float, true_difference: float) -> float:
    """Return the variance of one pair, under the most likely rates with this true difference."""
    # The most likely loss rate is the larger root of 2x² + bx + c.
    b = -gain_rate - loss_rate + (2 - gain_rate + loss_rate) * true_difference
    c = -loss_rate * true_difference * (1 - true_difference)
    likely_loss_rate = (math.sqrt(max(b * b - 8 * c, 0)) - b) / 4
    return 2 * likely_loss_rate + true_difference * (1 - true_difference)
