"""List prices, from the data that the genai-prices package ships."""

from contextlib import suppress
from dataclasses import dataclass

import genai_prices

from reactune_serve.gateway.replies import Usage


@dataclass(frozen=True)
class ListPrices:
    base_url: str | None

    def __call__(self, model: str, usage: Usage) -> float | None:
        """The price of the provider at `base_url` if that is a known one, else of the maker."""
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
