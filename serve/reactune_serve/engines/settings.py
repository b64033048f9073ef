"""Defines the `serve` section of the settings."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class ServeSettings(BaseModel):
    """These settings choose the engine that serves a model, and say how it runs."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    engine: Literal["auto", "vllm", "llamacpp", "embedded"] = "auto"
    """`auto` takes vLLM on a GPU, else llama.cpp, else vLLM on the CPU, else the embedded engine,
    whichever is installed."""
    command: str | None = None
    """This is the `vllm` or `llama-server` program to run. It may be in another environment."""
    args: list[str] = []
    """These arguments are added to `vllm serve` or `llama-server`, and override Reactune's. With
    `auto` and no `command`, they are for vLLM."""
    gguf_type: Literal["q8_0", "bf16", "f16", "f32"] = "q8_0"
    """llama.cpp and `reactune convert` store each weight in 8, 16 or 32 bits. `bf16` can be the
    fastest under load, on a CPU that has instructions for it."""
    weights: Literal["merged", "adapter"] = "merged"
    """`merged` serves the merged model, and `adapter` serves the adapter on its base model."""
    prefix_caching: bool = True
    """If true, the engine reuses its work on the start of a prompt that it has read before."""
    speculate: int = Field(default=4, ge=0, le=16)
    """vLLM guesses this many tokens ahead, to reply faster. 0 turns guessing off."""
    drafter: Literal["ngram", "phrases"] = "ngram"
    """`ngram` guesses tokens from the prompt. `phrases` also uses the server's earlier replies."""
    gpu_share: float | None = Field(default=None, gt=0, le=1)
    """vLLM takes at most this share of the GPU's memory. If unset, it takes 45%, so that a second
    student fits beside it, or all that is free if the model needs more."""
    threads: int | None = Field(default=None, ge=1)
    """The engine uses this many CPU threads. If unset, it uses one for each core."""
    constrain: bool = False
    """If true, evaluation and the gateway let the engine write only calls that fit their schema."""
    grounding: bool = False
    """If true, a student cannot invent a value that its teacher always copied, such as an id."""
    second_guesses: int = Field(default=0, ge=0, le=16)
    """If an open model repeats a failed call, try this many next-best replies."""
    host: str = "127.0.0.1"
    """The server listens on this address."""
    port: int = Field(default=8000, ge=0, le=65535)
    """`reactune serve` listens on this port. 0 takes a free port, as evaluation always does."""
    max_model_len: int | None = Field(default=None, ge=16)
    """A prompt and its reply may have this many tokens, or the model's limit if that is lower.

    If unset, a student gets twice its longest trained run and 1,024 more, and at least 4,096.
    """
    startup_timeout_s: float = Field(default=900, gt=0)
    """Reactune waits this many seconds for the server to become ready."""
