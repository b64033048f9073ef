"""Token and money limits: for each task, and for all that one command asks of the teacher."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reactune.config.agent import BudgetSettings
from reactune.core.trajectory import Step, Trajectory
from reactune_serve.base.errors import ReactuneError
from reactune_serve.base.progress import note
from reactune_serve.protocols.tokens import estimate
from reactune_serve.protocols.usage import Usage


class BudgetError(ReactuneError):
    """The command stopped where it was told to, and can go on from there."""


@dataclass
class BudgetTracker:
    scope: str
    settings: BudgetSettings
    tokens: int = 0
    usd: float = 0
    _warned: bool = False

    @property
    def used(self) -> float:
        """The share of the nearer limit."""
        return max((spent / limit for spent, limit, _ in self._limits()), default=0)

    def describe(self) -> str:
        spent, limit, unit = max(self._limits(), key=lambda each: each[0] / each[1])
        shown = (
            f"{spent:,} of {limit:,} tokens" if unit == "tokens" else f"${spent:.4g} of ${limit:g}"
        )
        return f"{shown} (budget.{self.scope}_{unit})"

    def charge(self, tokens: int, usd: float) -> str | None:
        """Returns a warning, once."""
        self.tokens, self.usd = self.tokens + tokens, self.usd + usd
        if self._warned or self.used < self.settings.warn_at:
            return None
        self._warned = True
        return f"This {self.scope} has used {self.describe()}."

    def _limits(self) -> list[tuple[float, float, str]]:
        given = ((u, getattr(self.settings, f"{self.scope}_{u}")) for u in ("tokens", "usd"))
        return [(getattr(self, unit), limit, unit) for unit, limit in given if limit]


class Budget:
    def __init__(self, settings: BudgetSettings, price: Callable[[Usage], float] | None = None):
        self.settings, self._price = settings, price
        self.total = BudgetTracker("run", settings)
        self.counted: set[str] = set()
        """The stored runs that are in `total`."""

    def for_task(self, run: Trajectory) -> BudgetTracker:
        """With what the run's steps so far have used."""
        task_budget = BudgetTracker("task", self.settings)
        for step, usage in usages(run) if self.settings.limited else ():
            task_budget.charge(*self._cost(step, usage))
        return BudgetTracker(
            "task", self.settings, task_budget.tokens, task_budget.usd
        )  # Not yet warned.

    def charge(self, run: Trajectory, task: BudgetTracker) -> None:
        """For the run's last step."""
        if self.settings.limited:
            *_, (step, usage) = usages(run)
            run.warnings += filter(None, [task.charge(*self._cost(step, usage))])
            self._add(step, usage)

    def recall(self, runs: Iterable[Trajectory]) -> None:
        """What an earlier command spent on the same work counts too."""
        for run in runs if self.settings.limited else ():
            for step, usage in usages(run) if run.id not in self.counted else ():
                self._add(step, usage)
            self.counted.add(run.id)

    def _add(self, step: Step, usage: Usage) -> None:
        paid = step.by != "student" and not step.cached
        if paid and (warning := self.total.charge(*self._cost(step, usage))):
            note(f"budget: {warning}")

    def _cost(self, step: Step, usage: Usage) -> tuple[int, float]:
        priced = step.by != "student" and (self.settings.task_usd or self.settings.run_usd)
        usd = self._price(usage) if priced and self._price else 0
        return usage.total_tokens, usd


def usages(run: Trajectory) -> Iterable[tuple[Step, Usage]]:
    """Each reply's tokens, sub-runs included, estimated where the endpoint reported none."""
    exchanges = run.exchanges()
    for step in run.steps:
        request, reply = next(exchanges) if step.exchange else ({}, {})
        sent = [request.get("messages"), request.get("tools")]
        guess = step.usage or Usage(prompt_tokens=estimate(sent), completion_tokens=estimate(reply))
        yield step, guess
        for each in (each for call in step.calls for each in call.delegated):
            yield each, each.usage or guess
