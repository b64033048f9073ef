"""Prices the teacher's tokens, at the user's own prices or those of the genai-prices package."""

from dataclasses import dataclass

from reactune.config.evaluation import CostSettings
from reactune.config.schema import Config
from reactune.llm.list_prices import list_price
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
        if model == self.teacher_model:
            model = self.settings.priced_as or model
        return list_price(model, self.base_url, usage)


def _at_own_prices(per_million: list[float], usage: Usage) -> float:
    """Apply the prices of a million tokens: prompt, reply and, optionally, cache read and write."""
    prompt_price, reply_price, *cache_prices = per_million
    read_price, write_price, *_ = [*cache_prices, prompt_price, prompt_price]
    other_tokens = usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens
    cache_cost = usage.cached_tokens * read_price + usage.cache_write_tokens * write_price
    return (other_tokens * prompt_price + cache_cost + usage.completion_tokens * reply_price) / 1e6
