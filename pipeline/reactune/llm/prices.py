"""Prices the teacher's tokens, at the user's own prices or those of the genai-prices package."""

from contextlib import suppress
from dataclasses import dataclass

from reactune.config.evaluation import CostSettings
from reactune.config.schema import Config
from reactune_serve.base.errors import InputError
from reactune_serve.protocols.usage import Usage


class NoPriceError(InputError):
    """A cost cannot be known. The message says what is missing."""


@dataclass(frozen=True)
class PriceList:
    """Turns the teacher's tokens into US dollars."""

    settings: CostSettings
    base_url: str | None
    """The teacher's URL. If it belongs to a known provider, that provider's prices apply."""
    teacher_model: str | None

    @classmethod
    def from_config(cls, config: Config) -> "PriceList":
        """Return the prices of the teacher that Reactune's own loop uses."""
        url = config.teacher.base_url or config.gateway.upstream
        return cls(config.cost, url, config.teacher.model)

    def teacher_usd(self, model: str, usage: Usage) -> float:
        """Return the cost of a teacher's reply. Raise `NoPriceError` if it has no known price."""
        name = self.settings.priced_as or model
        price = self.usd(name, usage)
        if price is None:
            raise NoPriceError(f"{name} has no list price; set cost.teacher_usd")
        return price

    def usd(self, model: str, usage: Usage) -> float | None:
        """Return the cost of any model's reply, or None if it has no known price."""
        if self.settings.teacher_usd:
            return _at_own_prices(self.settings.teacher_usd, usage)
        import genai_prices  # Its data takes a while to load.

        tokens = genai_prices.Usage(
            input_tokens=usage.prompt_tokens,
            output_tokens=usage.completion_tokens,
            cache_read_tokens=usage.cached_tokens,
        )
        if model == self.teacher_model:
            model = self.settings.priced_as or model
        for url in (self.base_url, None):  # The provider's price, else that of the model's maker.
            with suppress(LookupError, ValueError):
                price = genai_prices.calc_price(tokens, model, provider_api_url=url)
                return float(price.total_price)
        return None


def _at_own_prices(per_million: list[float], usage: Usage) -> float:
    """Apply prices for a million prompt, reply and, optionally, cached prompt tokens."""
    prompt_price, reply_price, *optional = per_million
    cached_price = optional[0] if optional else prompt_price
    uncached_tokens = usage.prompt_tokens - usage.cached_tokens
    prompt_cost = uncached_tokens * prompt_price + usage.cached_tokens * cached_price
    return (prompt_cost + usage.completion_tokens * reply_price) / 1e6
