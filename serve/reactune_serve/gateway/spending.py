"""Counts what the teacher costs, raises alerts, and enforces the spend cap."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.contracts import Price
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.state import Spend
from reactune_serve.protocols.requests import token_limit
from reactune_serve.protocols.tokens import estimate_tokens
from reactune_serve.protocols.usage import Usage

_USUAL_REPLY_TOKENS = 512
_PERIOD_FORMATS = {"day": "%Y-%m-%d", "month": "%Y-%m", "total": "total"}


class Ledger:
    """Keeps `spend` up to date, and calls `alert` when it passes an alert level or the cap."""

    def __init__(
        self, settings: GatewaySettings, spend: Spend, price: Price, alert: Callable[[str], None]
    ) -> None:
        self._settings = settings
        self._spend = spend
        self._price = price
        self._alert = alert
        self._reserved_usd = 0.0

    @property
    def spend(self) -> Spend:
        """The spend of the current period. It is reset here when a new period has begun."""
        period = time.strftime(_PERIOD_FORMATS[self._settings.period], time.gmtime())
        if self._spend.period != period:
            self._spend.period = period
            self._spend.usd = self._spend.estimated_usd = 0
        return self._spend

    @contextmanager
    def reserve(self, request: Json) -> Iterator[None]:
        """Count a request's likely cost towards the cap while the block runs.

        This keeps many requests at once from running past the cap. Raises `RefusalError` if the
        cap leaves no room for the request.
        """
        cost = 0.0
        if self._settings.cap_usd is not None:
            cost = self._likely_cost(request)
            self._check_cap(self._settings.cap_usd)
        self._reserved_usd += cost
        try:
            yield
        finally:
            self._reserved_usd -= cost

    def charge(self, model: str, usage: Usage, *, estimated: bool) -> float | None:
        """Add a reply to the spend. Returns its cost, or None if the model has no known price."""
        cost = self._price(model, usage)
        if cost is None:
            return None
        spend = self.spend
        previous_usd = spend.usd
        spend.usd += cost
        if estimated:
            spend.estimated_usd += cost
        self._alert_on_passed_levels(previous_usd, spend)
        return cost

    def _likely_cost(self, request: Json) -> float:
        if not request:  # Only a model call is parsed and priced.
            return 0.0
        reply_tokens = token_limit(request) or _USUAL_REPLY_TOKENS
        usage = Usage(prompt_tokens=estimate_tokens(request), completion_tokens=reply_tokens)
        model = str(request.get("model"))
        cost = self._price(model, usage)
        if cost is None:
            problem = f"The price of {model!r} is unknown, so the cap cannot be held."
            raise RefusalError(429, "unknown_price", f"{problem} Set cost.teacher_usd.")
        return cost

    def _check_cap(self, cap_usd: float) -> None:
        if self.spend.usd >= cap_usd:
            raise RefusalError(
                429,
                "insufficient_quota",
                f"The gateway's spend cap of ${cap_usd:g} is reached. Raise gateway.cap_usd.",
            )
        if self.spend.usd + self._reserved_usd >= cap_usd:
            raise RefusalError(503, "near_cap", "Open requests may use up the spend cap.")

    def _alert_on_passed_levels(self, previous_usd: float, spend: Spend) -> None:
        level_names = dict.fromkeys(self._settings.alert_usd, "the alert level")
        if self._settings.cap_usd is not None:
            level_names[self._settings.cap_usd] = "the cap"
        for level, name in sorted(level_names.items()):
            if previous_usd < level <= spend.usd:
                self._alert(
                    f"Spend on the teacher ({spend.period}) is ${spend.usd:.4f}, of which "
                    f"${spend.estimated_usd:.4f} is estimated. That passes {name} of ${level:g}."
                )
