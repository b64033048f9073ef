"""The teacher's prices: the user's own, or those that the genai-prices package ships."""

from contextlib import suppress
from dataclasses import dataclass

from reactune import trajectory
from reactune.config.schema import Config
from reactune_serve.errors import InputError
from reactune_serve.gateway.replies import Usage


@dataclass(frozen=True)
class ListPrices:
    base_url: str | None

    def __call__(self, model: str, usage: Usage) -> float | None:
        """The price of the provider at `base_url` if that is a known one, else of the maker."""
        import genai_prices  # Its data takes a while to load.

        tokens = genai_prices.Usage(
            input_tokens=usage.prompt,
            output_tokens=usage.completion,
            cache_read_tokens=usage.cached,
        )
        for url in (self.base_url, None):
            with suppress(LookupError, ValueError):
                return float(
                    genai_prices.calc_price(tokens, model, provider_api_url=url).total_price
                )
        return None


class NoPriceError(InputError):
    """The message says what is missing."""


def teacher_price(config: Config, model: str, used: trajectory.Usage) -> float:
    usage = Usage(used.prompt_tokens, used.completion_tokens, used.cached_tokens)
    if own := config.cost.teacher_usd or config.gateway.price_usd:
        prompt, reply, cached = [*own, own[0]][:3]
        fresh = usage.prompt - usage.cached
        return (fresh * prompt + usage.cached * cached + usage.completion * reply) / 1e6
    model = config.cost.priced_as or model
    price = ListPrices(config.teacher.base_url or config.gateway.upstream)(model, usage)
    if price is None:
        raise NoPriceError(f"{model} has no list price; set cost.teacher_usd")
    return price
