"""Counts the spend of several gateways together, and holds them to one cap."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from reactune_serve.base.ids import new_id
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.background import BackgroundTasks
from reactune_serve.gateway.contracts import Price
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.shared_store import SharedStore, StoreDownError
from reactune_serve.gateway.spending import Ledger, RequestedModel, cap_reached, near_cap
from reactune_serve.gateway.state import Spend

_ASK_AGAIN_S = 0.05
_ID_DIGITS = 24


class SharedLedger(Ledger):
    """A ledger whose `spend` is that of all gateways, as the store last gave it."""

    def __init__(
        self,
        settings: GatewaySettings,
        spend: Spend,
        price: Price,
        alert: Callable[[str], None],
        store: SharedStore,
    ) -> None:
        super().__init__(settings, spend, price, alert)
        self._store = store
        self._unsent: dict[str, Spend] = {}
        """What this gateway has spent and the store does not know yet, by period."""
        self._open: dict[str, float] = {}
        self._ended: list[str] = []
        self._settling = asyncio.Lock()
        self._background = BackgroundTasks()

    @asynccontextmanager
    async def reserve(self, request: Json, model: RequestedModel | None) -> AsyncIterator[None]:
        """Do what `Ledger.reserve` does, for all gateways. Without a cap it asks nobody."""
        cap_usd = self._settings.cap_usd
        if cap_usd is None:
            yield
            return
        request_id = new_id("", _ID_DIGITS)
        cost = self._likely_cost(request, model, cap_usd) if model else 0.0
        await self._take_room(request_id, cost, cap_usd)
        self._open[request_id] = cost
        try:
            yield
        finally:
            del self._open[request_id]
            self._ended.append(request_id)
            # This starts after the reply is charged, so the cost replaces the reservation at once.
            self._background.start(self._settle_if_possible())

    async def settle(self) -> None:
        """Tell the store what has changed, and learn the total. It raises `StoreDownError`."""
        async with self._settling:
            period = self.spend.period
            self._unsent.setdefault(period, Spend(period=period))
            for unsent in list(self._unsent.values()):
                added, ended = unsent.model_copy(), self._ended.copy()
                total = await self._store.settle(added, ended, self._open.copy())
                del self._ended[: len(ended)]
                unsent.usd -= added.usd
                unsent.estimated_usd -= added.estimated_usd
                self._alert_on_passed_levels(total.usd - added.usd, total)
                if total.period == self.spend.period:
                    self.spend.usd = total.usd + unsent.usd
                    self.spend.estimated_usd = total.estimated_usd + unsent.estimated_usd
                if not unsent.usd:
                    del self._unsent[unsent.period]

    def _add(self, cost: float, *, estimated: bool) -> None:
        period = self.spend.period
        for spend in (self.spend, self._unsent.setdefault(period, Spend(period=period))):
            spend.usd += cost
            spend.estimated_usd += cost if estimated else 0

    async def _settle_if_possible(self) -> None:
        if self._ended:
            with suppress(StoreDownError):  # It is tried again twice a second.
                await self.settle()

    async def _take_room(self, request_id: str, cost: float, cap_usd: float) -> None:
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._settings.cap_wait_s
        while True:
            try:
                room = await self._store.reserve(self.spend.period, request_id, cost, cap_usd)
            except StoreDownError:
                problem = "gateway.store does not answer, so the spend cap cannot be held."
                raise RefusalError(503, "store_down", problem) from None
            if room == "reserved":
                return
            if room == "full":
                raise cap_reached(cap_usd)
            if clock() >= deadline:
                raise near_cap()
            await asyncio.sleep(_ASK_AGAIN_S)
