"""Looks up list prices in the genai-prices package.

A lookup is slow, and the gateway needs a price for each request. But within a tier, a cost is a
sum of counts times rates. So the package is asked for the rates, and those are kept for a minute,
since some prices depend on the time of day.
"""

import time
from bisect import bisect_left
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from reactune_serve.protocols.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_SECONDS_PER_MINUTE = 60
_MAX_MODELS = 256


class _Counts(NamedTuple):
    """Tokens by kind. The prompt includes those of the cache, and its writes those for an hour."""

    input_tokens: int
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0


class _Rates(NamedTuple):
    per_request: Decimal
    per_token: list[Decimal]
    """What one more token adds, in the order of `_Counts`."""


def list_price(model: str, base_url: str | None, usage: Usage) -> float | None:
    """Return what a reply costs in US dollars, or None if the model has no known price."""
    minute = int(time.time()) // _SECONDS_PER_MINUTE
    starts = _tier_starts(model, base_url, minute)
    start = starts[max(bisect_left(starts, usage.prompt_tokens) - 1, 0)]
    rates = _find_rates(model, base_url, start, minute)
    if rates is None:
        return None
    counts = _Counts(
        usage.prompt_tokens,
        usage.completion_tokens,
        usage.cached_tokens,
        usage.cache_write_tokens,
        usage.hour_cache_write_tokens,
    )
    return float(rates.per_request + _multiply(rates.per_token, counts))


@lru_cache(maxsize=_MAX_MODELS)
def _tier_starts(model: str, base_url: str | None, _minute: int) -> list[int]:
    """Return 0 and each length of a prompt above which the rates change."""
    found = _look_up(model, base_url, _Counts(1))
    prices = vars(found.model_price).values() if found else ()
    return sorted({0, *(tier.start for price in prices for tier in getattr(price, "tiers", ()))})


@lru_cache(maxsize=_MAX_MODELS)
def _find_rates(model: str, base_url: str | None, start: int, _minute: int) -> _Rates | None:
    """Price a request just above the start of a tier, and then with one more token of each kind."""
    base = _Counts(start + len(_Counts._fields), cache_write_tokens=1)
    probes = [base._replace(**{name: count + 1}) for name, count in base._asdict().items()]
    costs = []
    for counts in (base, *probes):
        found = _look_up(model, base_url, counts)
        if found is None:
            return None
        costs.append(found.total_price)
    per_token = [cost - costs[0] for cost in costs[1:]]
    return _Rates(costs[0] - _multiply(per_token, base), per_token)


def _multiply(rates: list[Decimal], counts: _Counts) -> Decimal:
    return sum((rate * count for rate, count in zip(rates, counts, strict=True)), Decimal())


def _look_up(model: str, base_url: str | None, counts: _Counts) -> "PriceCalculation | None":
    import genai_prices  # Its data takes a while to load.

    tokens = genai_prices.Usage(**counts._asdict())
    for url in (base_url, None):  # The provider's price, else that of the model's maker.
        with suppress(LookupError, ValueError):
            return genai_prices.calc_price(tokens, model, provider_api_url=url)
    return None
