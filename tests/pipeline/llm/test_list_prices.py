import genai_prices
import pytest

from reactune.llm.list_prices import list_price
from reactune_serve.protocols.usage import Usage


@pytest.mark.parametrize("model", ["gpt-4o", "claude-sonnet-4-5", "gemini-2.5-pro"])
@pytest.mark.parametrize("prompt", [900, 200_000, 200_001, 700_000])
def test_kept_rates_give_the_packages_own_price_in_every_tier(model, prompt):
    for read, written, for_an_hour in ((0, 0, 0), (500, 0, 0), (100, 300, 200)):
        usage = Usage(
            prompt_tokens=prompt,
            completion_tokens=77,
            cached_tokens=read,
            cache_write_tokens=written,
            hour_cache_write_tokens=for_an_hour,
        )
        tokens = genai_prices.Usage(
            input_tokens=prompt,
            output_tokens=77,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=for_an_hour,
        )
        wanted = genai_prices.calc_price(tokens, model).total_price
        assert list_price(model, "http://127.0.0.1:1/v1", usage) == float(wanted) > 0


def test_an_unknown_model_has_no_price():
    assert list_price("our-own", None, Usage(prompt_tokens=9, completion_tokens=1)) is None
