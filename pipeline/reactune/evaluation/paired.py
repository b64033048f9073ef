"""The difference between two success rates on the same tasks, and the test of non-inferiority.

The interval inverts Tango's score test (Statistics in Medicine 17, 1998), which holds its level
with few tasks and with none on which the two differ.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

Z95 = NormalDist().inv_cdf(0.975)
_Z_POWER = NormalDist().inv_cdf(0.85)


@dataclass(frozen=True)
class Pairs:
    tasks: int
    gains: int
    """Tasks that only the candidate got right."""
    losses: int

    @property
    def difference(self) -> float:
        return (self.gains - self.losses) / self.tasks

    def interval(self) -> tuple[float, float]:
        """The 95% interval of `difference`."""
        return self._bound(-1.0, Z95), self._bound(1.0, -Z95)

    def verdict(self, margin: float) -> Literal["pass", "fail", "too_few_tasks"]:
        if self._score(-margin) > Z95:
            return "pass"
        plainly_worse = self.difference <= -margin and self._score(0) < -Z95
        return "fail" if plainly_worse or self.tasks >= self.needed(margin) else "too_few_tasks"

    def needed(self, margin: float) -> int:
        """The tasks with which an equally good candidate passes 85% of the time."""
        differing, tasks = self.gains + self.losses, self.tasks
        # One standard error up, since a few tasks can easily show too little disagreement.
        share = (differing + 0.5 + math.sqrt(differing * (1 - differing / tasks) + 0.25)) / (
            tasks + 1
        )
        at_margin = _variance(share / 2, share / 2, -margin)
        return math.ceil(((Z95 * math.sqrt(at_margin) + _Z_POWER * math.sqrt(share)) / margin) ** 2)

    def _score(self, difference: float) -> float:
        variance = _variance(self.gains / self.tasks, self.losses / self.tasks, difference)
        return (self.difference - difference) / math.sqrt(max(variance, 1e-18) / self.tasks)

    def _bound(self, outside: float, score: float) -> float:
        inside = self.difference
        for _ in range(50):
            middle = (inside + outside) / 2
            rejected = self._score(middle) / score > 1
            inside, outside = (inside, middle) if rejected else (middle, outside)
        return inside


def _variance(gains: float, losses: float, difference: float) -> float:
    """Of one pair, under the most likely rates that have this true `difference`."""
    b = -gains - losses + (2 - gains + losses) * difference
    c = -losses * difference * (1 - difference)
    likely_losses = (math.sqrt(max(b * b - 8 * c, 0)) - b) / 4
    return 2 * likely_losses + difference * (1 - difference)
