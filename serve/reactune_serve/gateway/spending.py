"""Counts what the teacher costs, raises alerts, and holds the cap."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.contracts import Price
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.state import Spend
from reactune_serve.protocols.requests import token_limit
from reactune_serve.protocols.tokens import estimate
from reactune_serve.protocols.usage import Usage

_USUAL_REPLY_TOKENS = 512
_PERIODS = {"day": "%Y-%m-%d", "month": "%Y-%m", "total": "total"}


class Ledger:
    def __init__(
        self, settings: GatewaySettings, spend: Spend, price: Price, alert: Callable[[str], None]
    ) -> None:
        self._settings, self._spend, self._price, self._alert = settings, spend, price, alert
        self._held = 0.0

    @property
    def spend(self) -> Spend:
        now = time.strftime(_PERIODS[self._settings.period], time.gmtime())
        if self._spend.period != now:
            self._spend.period, self._spend.usd, self._spend.estimated_usd = now, 0, 0
        return self._spend

    @contextmanager
    def holding(self, request: Json) -> Iterator[None]:
        """Set a request's likely cost aside, so that many at once cannot run past the cap."""
        cap, cost = self._settings.cap_usd, 0.0
        if cap is not None:
            reply_tokens = token_limit(request) or _USUAL_REPLY_TOKENS
            likely = Usage(prompt_tokens=estimate(request), completion_tokens=reply_tokens)
            model = str(request.get("model"))
            priced = self._price(model, likely) if request else 0.0
            if priced is None:
                problem = f"The price of {model!r} is unknown, so the cap cannot be held."
                raise RefusalError(429, "unknown_price", f"{problem} Set cost.teacher_usd.")
            if self.spend.usd >= cap:
                raise RefusalError(
                    429,
                    "insufficient_quota",
                    f"The gateway's spend cap of ${cap:g} is reached. Raise gateway.cap_usd.",
                )
            if self.spend.usd + self._held >= cap:
                raise RefusalError(503, "near_cap", "Open requests may use up the spend cap.")
            cost = priced
        self._held += cost
        try:
            yield
        finally:
            self._held -= cost

    def charge(self, model: str, usage: Usage, *, estimated: bool) -> float | None:
        cost = self._price(model, usage)
        if cost is None:
            return None
        spend, settings = self.spend, self._settings
        before, spend.usd = spend.usd, spend.usd + cost
        spend.estimated_usd += cost if estimated else 0
        for mark in sorted({*settings.alert_usd, settings.cap_usd or 0}):
            if before < mark <= spend.usd:
                what = "the cap" if mark == settings.cap_usd else "the alert level"
                self._alert(
                    f"Spend on the teacher ({spend.period}) is ${spend.usd:.4f}, of which "
                    f"${spend.estimated_usd:.4f} is estimated. That passes {what} of ${mark:g}."
                )
        return cost
