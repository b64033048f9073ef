"""How a model is served."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class ServeSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    engine: Literal["auto", "vllm", "embedded"] = "auto"
    """`auto` takes vLLM if `command` is set or `vllm` is on PATH, else the embedded engine."""
    command: str | None = None
    """The `vllm` to run. It may live in another environment."""
    args: list[str] = []
    """More arguments for `vllm serve`. They come last, so they win."""
    weights: Literal["merged", "adapter"] = "merged"
    """Serve the merged model, or the adapter on its base."""
    prefix_caching: bool = True
    """vLLM reuses the keys and values of a prompt's start."""
    speculate: int = Field(default=4, ge=0, le=16)
    """Tokens that vLLM guesses ahead; 0 turns it off."""
    drafter: Literal["ngram", "phrases"] = "ngram"
    """Guess by copying from the prompt, or also from the server's earlier replies."""
    threads: int | None = Field(default=None, ge=1)
    """CPU threads. Unset: one a core."""
    constrain: bool = False
    """In evaluation and the gateway, let vLLM write only calls that fit their schema."""
    second_guesses: int = Field(default=0, ge=0, le=16)
    """Next-best replies to try when an open model repeats a failed call. It needs vLLM."""
    host: str = "127.0.0.1"
    """The address to bind."""
    port: int = Field(default=8000, ge=0, le=65535)
    """The port of `reactune serve`; 0 takes a free one, as evaluation always does."""
    max_model_len: int = Field(default=4096, ge=16)
    """The longest prompt plus reply, lowered to the model's own limit."""
    startup_timeout_s: float = Field(default=900, gt=0)
    """How long to wait for the server to become ready."""
