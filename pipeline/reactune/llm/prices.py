"""The teacher's prices: the user's own, or those that the genai-prices package ships."""

from contextlib import suppress

from reactune.config.schema import Config
from reactune.core import trajectory
from reactune_serve.base.errors import InputError
from reactune_serve.protocols.replies import Usage


class NoPriceError(InputError):
    """The message says what is missing."""


def teacher_price(config: Config, model: str, used: trajectory.Usage) -> float:
    usage = Usage(used.prompt_tokens, used.completion_tokens, used.cached_tokens)
    name, url = config.cost.priced_as or model, config.teacher.base_url or config.gateway.upstream
    if (price := usd(config, url, name, usage)) is None:
        raise NoPriceError(f"{name} has no list price; set cost.teacher_usd")
    return price


def usd(config: Config, base_url: str | None, model: str, usage: Usage) -> float | None:
    """A list price is the provider's at `base_url` if that is a known one, else the maker's."""
    if own := config.cost.teacher_usd:
        prompt, reply, cached = [*own, own[0]][:3]
        fresh = usage.prompt - usage.cached
        return (fresh * prompt + usage.cached * cached + usage.completion * reply) / 1e6
    import genai_prices  # Its data takes a while to load.

    tokens = genai_prices.Usage(
        input_tokens=usage.prompt, output_tokens=usage.completion, cache_read_tokens=usage.cached
    )
    name = (model == config.teacher.model and config.cost.priced_as) or model
    for url in (base_url, None):
        with suppress(LookupError, ValueError):
            return float(genai_prices.calc_price(tokens, name, provider_api_url=url).total_price)
    return None
