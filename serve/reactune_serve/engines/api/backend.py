"""Defines what the API needs from the code that runs a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

GRAMMAR_FAILED = "grammar_failed"
"""The finish reason of a reply whose grammar allows no next token, or is too large to follow."""


class GrammarError(Exception):
    """A grammar cannot be compiled, or leaves a reply no way to go on."""


@dataclass(frozen=True)
class TokenScore:
    """Holds a token and the model's own log-probability of it, before any grammar is applied."""

    token: int
    logprob: float
    likeliest: tuple["TokenScore", ...] = ()
    """The likeliest tokens at this place, if they were asked for."""


@dataclass(eq=False)
class Generation:
    """Holds one request and its result. The backend fills in the fields from `output` on."""

    prompt: list[int]
    max_tokens: int
    on_progress: Callable[[], None]
    """Called, on any thread, when `text` has grown or `finish_reason` is set."""
    temperature: float = 0
    top_p: float = 1
    seed: int | None = None
    stop: list[str] = field(default_factory=list)
    streamed: bool = False
    """Whether `text` is read before the reply is complete."""
    top_logprobs: int | None = None
    """How many of the likeliest tokens to list at each place. None if no scores are needed."""
    scored_prompt_tokens: int = 0
    """How many of the prompt's last tokens need a log-probability."""
    grammar: Any = None
    """What the backend's `start_grammar` returned."""
    output: list[int] = field(default_factory=list)
    scores: list[TokenScore] = field(default_factory=list)
    prompt_logprobs: dict[int, float] = field(default_factory=dict)
    """The log-probabilities of the prompt's tokens, by position."""
    text: str = ""
    """The text that is safe to send: it never holds the start of a stop string."""
    cached_tokens: int = 0
    finish_reason: str | None = None


class Backend(Protocol):
    """Turns the tokens of a prompt into a reply."""

    tokenizer: Any

    def start_grammar(self, structural_tag: str) -> Any:
        """Return the grammar for a new reply, or raise `GrammarError`. This may take a second."""

    def submit(self, generation: Generation) -> None:
        """Start a generation. To stop it early, set its `finish_reason`."""
