"""Reads and adds up the tokens that requests used."""

import math
from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict, Field

from reactune_serve.base.json_values import Json


def _is_zero(count: int) -> bool:
    return count == 0


class Usage(BaseModel):
    """The tokens of one or more requests and their replies."""

    model_config = ConfigDict(extra="forbid")

    prompt_tokens: int
    """The number of tokens that were sent to the model."""
    completion_tokens: int
    """The number of tokens that the model wrote, including its reasoning."""
    cached_tokens: int = 0
    """How many of the prompt's tokens the provider had cached."""
    cache_write_tokens: int = Field(default=0, exclude_if=_is_zero)
    """How many of the prompt's tokens the provider wrote to its cache. It is left out if 0."""
    hour_cache_write_tokens: int = Field(default=0, exclude_if=_is_zero)
    """How many of those are kept for an hour, which costs more. It is left out if 0."""

    @property
    def total_tokens(self) -> int:
        """The number of tokens in the prompt and the reply together."""
        return self.prompt_tokens + self.completion_tokens


def read_usage(usage: Json) -> Usage | None:
    """Read the `usage` field of a reply. Returns None if it holds no believable counts."""
    prompt = usage.get("prompt_tokens", usage.get("input_tokens"))
    completion = usage.get("completion_tokens", usage.get("output_tokens"))
    if type(prompt) is not int or type(completion) is not int or min(prompt, completion) < 0:
        return None
    cached = _count(usage, "cache_read_input_tokens")
    written = _count(usage, "cache_creation_input_tokens")
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    if "prompt_tokens" not in usage and not details:  # Anthropic counts its cache separately.
        prompt += cached + written
    if prompt == 0:
        return None
    cached = _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens") or cached
    cached = min(cached, prompt)
    written = min(_count(details, "cache_write_tokens") or written, prompt - cached)
    written_for_hour = _count(usage.get("cache_creation") or {}, "ephemeral_1h_input_tokens")
    return Usage(
        prompt_tokens=prompt,
        # Gemini and xAI bill reasoning as output, but count it only in the total.
        completion_tokens=max(completion, _count(usage, "total_tokens") - prompt),
        cached_tokens=cached,
        cache_write_tokens=written,
        hour_cache_write_tokens=min(written_for_hour, written),
    )


def total_usage(usages: Iterable[Usage | None]) -> Usage | None:
    """Add up several usages. Returns None if any of them is unknown."""
    total = Usage(prompt_tokens=0, completion_tokens=0)
    for usage in usages:
        if usage is None:
            return None
        total.prompt_tokens += usage.prompt_tokens
        total.completion_tokens += usage.completion_tokens
        total.cached_tokens += usage.cached_tokens
        total.cache_write_tokens += usage.cache_write_tokens
        total.hour_cache_write_tokens += usage.hour_cache_write_tokens
    return total


def _count(counts: Json, name: str) -> int:
    """Return an optional count. One that is missing, negative or no number counts as 0."""
    count = counts.get(name)
    if isinstance(count, int | float) and 0 < count < math.inf:
        return int(count)
    return 0
