"""Limits on tokens and money: for each task, and for all that one command asks of the teacher.

The settings call the second kind `run_tokens` and `run_usd`. There, "run" means the command.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from reactune.config.agent import BudgetSettings
from reactune.core.trajectory import Step, Trajectory
from reactune_serve.base.errors import ReactuneError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.protocols.tokens import estimate_tokens
from reactune_serve.protocols.usage import Usage


class BudgetError(ReactuneError):
    """The command stopped at its budget. It can resume from there with a larger one."""


class _Limit(NamedTuple):
    """One limit that is set, and how much of it is spent."""

    unit: str
    spent: float
    cap: float

    @property
    def share(self) -> float:
        return self.spent / self.cap


@dataclass
class BudgetTracker:
    """Counts the tokens and dollars of one task or one command against its limits."""

    scope: Literal["task", "run"]
    settings: BudgetSettings
    tokens: int = 0
    usd: float = 0
    _warned: bool = False

    @property
    def share_used(self) -> float:
        """Return the used share of the limit that is closest to running out, or 0 with no limit."""
        return max((limit.share for limit in self._limits()), default=0)

    @property
    def exhausted(self) -> bool:
        """Return whether a limit has been reached."""
        return self.share_used >= 1

    def describe(self) -> str:
        """Describe the spend against the closest limit, and name that limit's setting."""
        unit, spent, cap = max(self._limits(), key=lambda limit: limit.share)
        setting = f"budget.{self.scope}_{unit}"
        if unit == "tokens":
            return f"{spent:,} of {cap:,} tokens ({setting})"
        return f"${spent:.4g} of ${cap:g} ({setting})"

    def charge(self, tokens: int, usd: float) -> str | None:
        """Add to the spend. Return a warning the first time that it reaches `warn_at`."""
        self.tokens += tokens
        self.usd += usd
        if self._warned or self.share_used < self.settings.warn_at:
            return None
        self._warned = True
        return f"This {self.scope} has used {self.describe()}."

    def _limits(self) -> list[_Limit]:
        limits = []
        for unit, spent in (("tokens", self.tokens), ("usd", self.usd)):
            if cap := getattr(self.settings, f"{self.scope}_{unit}"):
                limits.append(_Limit(unit, spent, cap))
        return limits


class Budget:
    """Charges steps to their task and to the command's total.

    `price` gives the cost of a teacher's reply in dollars. Without it, replies cost no money.
    """

    def __init__(
        self, settings: BudgetSettings, price: Callable[[Usage], float] | None = None
    ) -> None:
        self.settings = settings
        self._price = price
        self.total = BudgetTracker("run", settings)
        self.counted_run_ids: set[str] = set()
        """The ids of the runs that `total` already includes."""

    def for_task(self, run: Trajectory) -> BudgetTracker:
        """Return a tracker for the run's task, starting at what its steps have already used."""
        tracker = BudgetTracker("task", self.settings)
        if self.settings.limited:
            for step, usage in step_usages(run):
                # Not through `charge`: the one warning is kept for the run's next step.
                tracker.tokens += usage.total_tokens
                tracker.usd += self._usd(step, usage)
        return tracker

    def charge(self, run: Trajectory, task_budget: BudgetTracker) -> None:
        """Charge the run's last step to `task_budget` and to the total."""
        if not self.settings.limited:
            return
        *_, (step, usage) = step_usages(run)
        if warning := task_budget.charge(usage.total_tokens, self._usd(step, usage)):
            run.warnings.append(warning)
        self._charge_total(step, usage)

    def add_stored_runs(self, runs: Iterable[Trajectory]) -> None:
        """Add stored runs to the total, each once. An earlier command's spend on them counts."""
        if not self.settings.limited:
            return
        for run in runs:
            if run.id in self.counted_run_ids:
                continue
            for step, usage in step_usages(run):
                self._charge_total(step, usage)
            self.counted_run_ids.add(run.id)

    def _charge_total(self, step: Step, usage: Usage) -> None:
        if step.by == "student" or step.cached:  # Nobody was paid for this step.
            return
        if warning := self.total.charge(usage.total_tokens, self._usd(step, usage)):
            note(f"budget: {warning}")

    def _usd(self, step: Step, usage: Usage) -> float:
        """Return the step's price. Without a limit in dollars, no price needs to be known."""
        limits_usd = self.settings.task_usd or self.settings.run_usd
        if step.by == "student" or not limits_usd or not self._price:
            return 0
        return self._price(usage)


def step_usages(run: Trajectory) -> Iterable[tuple[Step, Usage]]:
    """Yield each step of a run and of its sub-runs, with its token usage.

    Usage that the endpoint did not report is estimated. A sub-run's text is not stored, so its
    step is then assumed to be as large as the step that started it.
    """
    exchanges = run.exchanges()
    for step in run.steps:
        request, reply = Json(), Json()
        if step.exchange:
            request, reply = next(exchanges)
        prompt = [request.get("messages"), request.get("tools")]
        usage = step.usage or Usage(
            prompt_tokens=estimate_tokens(prompt), completion_tokens=estimate_tokens(reply)
        )
        yield step, usage
        for call in step.calls:
            for sub_step in call.delegated:
                yield sub_step, sub_step.usage or usage
