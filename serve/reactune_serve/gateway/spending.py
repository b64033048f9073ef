"""Counts what the teacher costs, raises alerts, and enforces the spend cap."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.contracts import Price
from reactune_serve.gateway.recent import RecentTable
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.state import Spend
from reactune_serve.protocols.requests import token_limit
from reactune_serve.protocols.tokens import estimate_tokens
from reactune_serve.protocols.usage import Usage

_WARY_REPLY_TOKENS = 32_768
_RECENT_REPLIES = 1000
_MAX_MODELS = 256
_PERIOD_FORMATS = {"day": "%Y-%m-%d", "month": "%Y-%m", "total": "total"}


class RequestedModel(NamedTuple):
    """The model that a request asks for."""

    name: str
    is_deployment: bool
    """Whether only a reply can say which model it is, as on Azure."""


@dataclass
class _SeenModel:
    """What the replies have shown about a model name that clients ask for."""

    priced_name: str
    """The name under which it has a price. For a deployment, that is the name in its replies."""
    was_named: bool = False
    """Whether any reply has named its model."""
    reply_tokens: deque[int] = field(default_factory=lambda: deque(maxlen=_RECENT_REPLIES))

    def likely_longest_reply(self) -> int:
        """Return the tokens to reserve. A few short replies do not prove that all are short."""
        wary = _WARY_REPLY_TOKENS // math.isqrt(1 + len(self.reply_tokens))
        return max([wary, *self.reply_tokens])


def cap_reached(cap_usd: float) -> RefusalError:
    """Return the refusal of a request once the cap is spent."""
    message = f"The gateway's spend cap of ${cap_usd:g} is reached. Raise gateway.cap_usd."
    return RefusalError(429, "insufficient_quota", message)


def near_cap() -> RefusalError:
    """Return the refusal of a request that has waited too long for room under the cap."""
    return RefusalError(503, "near_cap", "Open requests may use up the spend cap.")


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
        self._open_requests = 0
        self._request_ended = asyncio.Event()
        self._models: RecentTable[_SeenModel] = RecentTable(_MAX_MODELS)

    @property
    def spend(self) -> Spend:
        """The spend of the current period. It is reset here when a new period has begun."""
        period = time.strftime(_PERIOD_FORMATS[self._settings.period], time.gmtime())
        if self._spend.period != period:
            self._spend.period = period
            self._spend.usd = self._spend.estimated_usd = 0
        return self._spend

    @asynccontextmanager
    async def reserve(self, request: Json, model: RequestedModel | None) -> AsyncIterator[None]:
        """Count a request's likely cost towards the cap while the block runs.

        This keeps many requests at once from running past the cap. The request waits while the
        open ones may use up the cap. Raises `RefusalError` if the cap leaves no room for it.
        A request without a `model` is no model call, and is not priced.
        """
        cost = 0.0
        if (cap_usd := self._settings.cap_usd) is not None:
            await self._wait_for_room(cap_usd)
            if model:
                cost = self._likely_cost(request, model, cap_usd)
        self._reserved_usd += cost
        self._open_requests += 1
        try:
            yield
        finally:
            self._reserved_usd -= cost
            self._open_requests -= 1
            if not self._open_requests:
                self._reserved_usd = 0.0  # Drop the rounding errors.
            self._request_ended.set()
            self._request_ended = asyncio.Event()

    def charge(
        self, model: RequestedModel, reply_model: str | None, usage: Usage, *, estimated: bool
    ) -> float | None:
        """Add a reply to the spend. Returns its cost, or None if the model has no known price."""
        seen = self._seen(model)
        seen.reply_tokens.append(usage.completion_tokens)
        seen.was_named |= bool(reply_model)
        names = [model.name, reply_model or seen.priced_name]
        if model.is_deployment:  # Its name may look like that of another model.
            names.reverse()
        for name in names:
            if (cost := self._price(name, usage)) is not None:
                seen.priced_name = name
                self._add(cost, estimated=estimated)
                return cost
        return None

    def _seen(self, model: RequestedModel) -> _SeenModel:
        seen = self._models.get(model) or _SeenModel(model.name)
        self._models.put(model, seen)
        return seen

    def _add(self, cost: float, *, estimated: bool) -> None:
        spend = self.spend
        previous_usd = spend.usd
        spend.usd += cost
        if estimated:
            spend.estimated_usd += cost
        self._alert_on_passed_levels(previous_usd, spend)

    def _likely_cost(self, request: Json, model: RequestedModel, cap_usd: float) -> float:
        seen = self._seen(model)
        reply_tokens = token_limit(request) or seen.likely_longest_reply()
        if type(choices := request.get("n")) is int and choices > 1:
            reply_tokens *= choices
        usage = Usage(prompt_tokens=estimate_tokens(request), completion_tokens=reply_tokens)
        if (cost := self._price(seen.priced_name, usage)) is not None:
            return cost
        if model.is_deployment and not seen.was_named:
            return cap_usd  # Its reply will name the model. Until then, all other requests wait.
        problem = f"The price of {model.name!r} is unknown, so the cap cannot be held."
        raise RefusalError(429, "unknown_price", f"{problem} Set cost.teacher_usd.")

    async def _wait_for_room(self, cap_usd: float) -> None:
        try:
            async with asyncio.timeout(self._settings.cap_wait_s):
                while self.spend.usd < cap_usd <= self.spend.usd + self._reserved_usd:
                    await self._request_ended.wait()
        except TimeoutError:
            raise near_cap() from None
        if self.spend.usd >= cap_usd:
            raise cap_reached(cap_usd)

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
