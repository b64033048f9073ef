"""Compiles a request's grammar with llguidance, and rules out the tokens that would break it."""

import json
from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import Any

import torch
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from llguidance.hf import from_tokenizer

from reactune_serve.engines.api.backend import GrammarError
from reactune_serve.engines.embedded.lark import to_lark

_CACHED_GRAMMARS = 64
_SPECIAL_TOKEN_MARK = b"\xff"
"""llguidance starts the bytes of a token with this if no text may match the token."""


class Grammar:
    """Follows one reply through its grammar."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    def mask(self, logits: torch.Tensor) -> torch.Tensor:
        """Return a copy of `logits` in which only the tokens that may come next have a chance."""
        bias = bytearray(self._matcher.compute_logit_bias())
        _raise_if_failed(self._matcher)
        # A model may have more outputs than its tokenizer has tokens.
        bias = bias[: len(logits)].ljust(len(logits), b"\0")
        is_forbidden = torch.frombuffer(bias, dtype=torch.uint8) == 0
        return logits.masked_fill(is_forbidden.to(logits.device), -torch.inf)

    def advance(self, token: int) -> None:
        """Add the chosen token to the reply."""
        self._matcher.consume_token(token)
        _raise_if_failed(self._matcher)


class GrammarCompiler:
    """Compiles grammars for one tokenizer, and keeps the latest ones."""

    def __init__(self, tokenizer: Any, stop_tokens: Collection[int]) -> None:
        self._tokenizer = tokenizer
        self._stop_tokens = sorted(stop_tokens)
        self._compile_once = lru_cache(maxsize=_CACHED_GRAMMARS)(self._compile)

    def start(self, structural_tag: str) -> Grammar:
        """Return the grammar for a new reply, or raise `GrammarError`. This may take a second."""
        return Grammar(self._compile_once(structural_tag).deep_copy())

    def _compile(self, structural_tag: str) -> LLMatcher:
        try:
            lark = to_lark(json.loads(structural_tag)["format"])
            limits = LLParserLimits(verbose_errors=False)
            matcher = LLMatcher(self._vocabulary, lark, log_level=0, limits=limits)
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise GrammarError(repr(error)) from None
        _raise_if_failed(matcher)
        return matcher

    @cached_property
    def _vocabulary(self) -> LLTokenizer:
        wrapper = TokenizerWrapper(_TextTokens(self._tokenizer, self._stop_tokens))
        return LLTokenizer(wrapper, eos_token=self._stop_tokens)


class _TextTokens:
    """Describes a tokenizer to llguidance, so that each token that shows in a reply is text.

    By itself, llguidance takes an added token such as `<tool_call>` for a control token.
    """

    bos_token_id = None

    def __init__(self, tokenizer: Any, stop_tokens: list[int]) -> None:
        self._usual = from_tokenizer(tokenizer, eos_token=stop_tokens, slices=[])
        self.eos_token_id = stop_tokens[0]
        self.tokens = [self._usual.decode_bytes([n]) for n in range(self._usual.vocab_size)]
        for number, added in tokenizer.added_tokens_decoder.items():
            self.tokens[number] = added.content.encode()
            if added.special or number in stop_tokens:
                self.tokens[number] = _SPECIAL_TOKEN_MARK + self.tokens[number]

    def __call__(self, text: bytes) -> list[int]:
        return self._usual.tokenize_bytes(text)


def _raise_if_failed(matcher: LLMatcher) -> None:
    if matcher.is_error():
        raise GrammarError(matcher.get_error().partition("\n")[0])
