"""Joins one gateway to the others that use its `gateway.store`."""

from collections.abc import Callable

from reactune_serve.gateway.contracts import Price
from reactune_serve.gateway.router import Router
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.shared_routes import SharedRoutes
from reactune_serve.gateway.shared_spending import SharedLedger
from reactune_serve.gateway.shared_store import SharedStore, StoreDownError


class Sharing:
    """The shared route and the shared ledger."""

    def __init__(
        self, settings: GatewaySettings, router: Router, price: Price, alert: Callable[[str], None]
    ) -> None:
        self.store = SharedStore(settings)
        self.routes = SharedRoutes(router, self.store, alert)
        self.ledger = SharedLedger(settings, router.state.spend, price, alert, self.store)
        self._alert = alert
        self._is_down = False

    async def keep_spend(self) -> None:
        """Exchange the spend with the store, and raise one alert for each outage."""
        try:
            await self.ledger.settle()
        except StoreDownError as error:
            if not self._is_down:
                self._alert(f"gateway.store does not answer ({error}). The route stays as it is.")
            self._is_down = True
        else:
            self._is_down = False
