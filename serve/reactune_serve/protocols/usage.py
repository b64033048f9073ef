"""Reads and adds up the tokens that requests used."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict

from reactune_serve.base.json_values import Json


class Usage(BaseModel):
    """The tokens of one or more requests and their replies."""

    model_config = ConfigDict(extra="forbid")

    prompt_tokens: int
    """The number of tokens that were sent to the model."""
    completion_tokens: int
    """The number of tokens that the model wrote."""
    cached_tokens: int = 0
    """How many of the prompt's tokens the provider had cached."""

    @property
    def total_tokens(self) -> int:
        """The number of tokens in the prompt and the reply together."""
        return self.prompt_tokens + self.completion_tokens


def read_usage(usage: Json) -> Usage | None:
    """Read the `usage` field of a reply. Returns None if it holds no believable counts."""
    prompt = usage.get("prompt_tokens", usage.get("input_tokens"))
    completion = usage.get("completion_tokens", usage.get("output_tokens"))
    if type(prompt) is not int or type(completion) is not int or prompt <= 0 or completion < 0:
        return None
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
    cached = int(max(0, min(cached, prompt)))
    return Usage(prompt_tokens=prompt, completion_tokens=completion, cached_tokens=cached)


def total_usage(usages: Iterable[Usage | None]) -> Usage | None:
    """Add up several usages. Returns None if any of them is unknown."""
    total = Usage(prompt_tokens=0, completion_tokens=0)
    for usage in usages:
        if usage is None:
            return None
        total.prompt_tokens += usage.prompt_tokens
        total.completion_tokens += usage.completion_tokens
        total.cached_tokens += usage.cached_tokens
    return total
