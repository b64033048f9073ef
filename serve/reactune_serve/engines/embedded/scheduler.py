"""Batches requests continuously: they join and leave between tokens, and reuse cached prefixes."""

import queue
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

import torch

from reactune_serve.engines.api.backend import GRAMMAR_FAILED, Generation, GrammarError, TokenScore
from reactune_serve.engines.embedded.grammars import Grammar, GrammarCompiler
from reactune_serve.engines.embedded.model import Chunk, KeyValues, next_logits, prompt_logprobs
from reactune_serve.model.templates import stop_tokens

_MAX_RUNNING = 32
_TOKENS_PER_PASS = 512
"""Long prompts are read over several forward passes, so that other replies do not stall."""
_MAX_CACHE_BYTES = 1 << 30
_TOKENS_WORTH_WAITING_FOR = 16
"""A request waits for another's prefix if it can then reuse more than this many extra tokens."""
_GREEDY_BELOW_TEMPERATURE = 1e-5
_INCOMPLETE_CHARACTER = "\ufffd"


@dataclass(eq=False)
class _Sequence:
    """A generation that is in the batch."""

    generation: Generation
    cache: KeyValues
    random: torch.Generator

    def pending_tokens(self) -> list[int]:
        """Return the tokens that the model has not read yet."""
        tokens = self.generation.prompt + self.generation.output
        return tokens[len(self.cache.tokens) :]


class Scheduler:
    """Implements `Backend`: runs all generations in shared batches, on a thread of its own."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._model = model
        self.stop_tokens = stop_tokens(tokenizer, model.generation_config)
        self._grammars = GrammarCompiler(tokenizer, self.stop_tokens)
        self._submitted: queue.SimpleQueue[Generation] = queue.SimpleQueue()
        self._waiting: list[Generation] = []
        self._running: list[_Sequence] = []
        self._finished_caches: deque[KeyValues] = deque()
        threading.Thread(target=self._run_forever, daemon=True).start()

    def start_grammar(self, structural_tag: str) -> Grammar:
        """Return the grammar for a new reply, or raise `GrammarError`."""
        return self._grammars.start(structural_tag)

    def submit(self, generation: Generation) -> None:
        """Start a generation. To stop it early, set its `finish_reason`."""
        self._submitted.put(generation)

    def _run_forever(self) -> None:
        while True:
            self._receive()
            with torch.inference_mode():
                self._admit_waiting()
                self._run_batch()

    def _receive(self) -> None:
        """Take all new generations. Blocks while there is nothing to do."""
        if not self._running and not self._waiting:
            self._waiting.append(self._submitted.get())
        while not self._submitted.empty():
            self._waiting.append(self._submitted.get())

    def _admit_waiting(self) -> None:
        still_waiting = []
        for generation in self._waiting:
            if generation.finish_reason:  # Its client has gone.
                continue
            with _failing_only(generation):
                if not self._try_to_admit(generation):
                    still_waiting.append(generation)
        self._waiting = still_waiting

    def _try_to_admit(self, generation: Generation) -> bool:
        """Add a generation to the batch, or return False if it has to wait."""
        if len(self._running) >= _MAX_RUNNING:
            return False
        prefix = generation.prompt[:-1]  # The last token is always computed, for its logits.
        source, reusable = self._find_best_cache(prefix)
        if self._reusable_soon(prefix) > reusable + _TOKENS_WORTH_WAITING_FOR:
            return False
        if generation.scored_prompt_tokens:
            logprobs = prompt_logprobs(self._model, generation.prompt)
            generation.prompt_logprobs = dict(enumerate(logprobs, start=1))
        cache = KeyValues(len(generation.prompt) + generation.max_tokens)
        if source and reusable:
            cache.copy_prefix(source, reusable)
            if reusable == len(source.tokens) and source in self._finished_caches:
                self._finished_caches.remove(source)  # The new cache holds all of it.
        generation.cached_tokens = reusable
        self._running.append(_Sequence(generation, cache, _new_generator(generation.seed)))
        return True

    def _find_best_cache(self, prefix: list[int]) -> tuple[KeyValues | None, int]:
        """Return the cache that holds the longest start of `prefix`, and that length."""
        caches = [*self._finished_caches, *(sequence.cache for sequence in self._running)]
        if not caches:
            return None, 0
        best = max(caches, key=lambda cache: _shared_length(cache.tokens, prefix))
        return best, _shared_length(best.tokens, prefix)

    def _reusable_soon(self, prefix: list[int]) -> int:
        """Return how much of `prefix` will be cached once the running prompts have been read."""
        prompts = (sequence.generation.prompt for sequence in self._running)
        return max((_shared_length(prompt, prefix) for prompt in prompts), default=0)

    def _run_batch(self) -> None:
        """Run one forward pass. Each sequence whose prompt has been read gains a token."""
        sequences = list(self._running)
        if not sequences:
            return
        budget = _TOKENS_PER_PASS
        chunks = []
        for sequence in sequences:
            tokens = sequence.pending_tokens()[: max(budget, 1)]
            budget -= len(tokens)
            chunks.append(Chunk(sequence.cache, tokens))
        try:
            all_logits = next_logits(self._model, chunks)
        except Exception:  # Any of them may be the cause, so each one is run alone.
            self._run_each_alone(sequences, chunks)
        else:
            for sequence, logits in zip(sequences, all_logits, strict=True):
                with _failing_only(sequence.generation):
                    self._advance(sequence, logits)
        for sequence in sequences:
            if sequence.generation.finish_reason:
                self._retire(sequence)

    def _run_each_alone(self, sequences: list[_Sequence], chunks: list[Chunk]) -> None:
        for sequence, chunk in zip(sequences, chunks, strict=True):
            with _failing_only(sequence.generation):
                self._advance(sequence, next_logits(self._model, [chunk])[0])

    def _advance(self, sequence: _Sequence, logits: torch.Tensor) -> None:
        """Choose the next token of a sequence, if the model has read all of its prompt."""
        generation = sequence.generation
        if sequence.pending_tokens() or generation.finish_reason:
            return
        if generation.grammar:
            token = _sample(generation.grammar.mask(logits), sequence)
            generation.grammar.advance(token)
        else:
            token = _sample(logits, sequence)
        generation.scores.append(_score(token, logits, generation.top_logprobs or 0))
        self._append_token(generation, token)

    def _retire(self, sequence: _Sequence) -> None:
        """Take a sequence out of the batch, and keep its cache for later requests."""
        self._running.remove(sequence)
        self._finished_caches.append(sequence.cache)
        while sum(cache.size_bytes() for cache in self._finished_caches) > _MAX_CACHE_BYTES:
            self._finished_caches.popleft()

    def _append_token(self, generation: Generation, token: int) -> None:
        """Add a token to the output, and update the text and the finish reason."""
        generation.output.append(token)
        is_stop_token = token in self.stop_tokens
        text_tokens = generation.output
        if is_stop_token:
            text_tokens = text_tokens[:-1]
        text = self.tokenizer.decode(
            text_tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        stop_positions = [text.index(stop) for stop in generation.stop if stop in text]
        # The text is set first, because another thread reads it once it sees the finish reason.
        if stop_positions or is_stop_token:
            generation.text = text[: min(stop_positions, default=len(text))]
            generation.finish_reason = "stop"
        elif len(generation.output) >= generation.max_tokens:
            generation.text = text
            generation.finish_reason = "length"
        else:
            generation.text = _safe_to_send(text, generation.stop)
        generation.on_progress()


@contextmanager
def _failing_only(generation: Generation) -> Iterator[None]:
    """End `generation` if the block raises, and let every other one go on."""
    try:
        yield
    except GrammarError:
        generation.finish_reason = GRAMMAR_FAILED
    except Exception:
        traceback.print_exc()
        generation.finish_reason = "error"
    else:
        return
    with suppress(Exception):  # The callback itself may be what failed.
        generation.on_progress()


def _score(token: int, logits: torch.Tensor, listed: int) -> TokenScore:
    """Return the score of the chosen token, with those of the `listed` likeliest ones."""
    logprobs = logits - logits.logsumexp(-1)
    values, tokens = logprobs.topk(listed)
    likeliest = tuple(map(TokenScore, tokens.tolist(), values.tolist()))
    return TokenScore(token, float(logprobs[token]), likeliest)


def _safe_to_send(text: str, stop_strings: list[str]) -> str:
    """Cut off the end of `text` that may be half a character or the start of a stop string."""
    text = text.rstrip(_INCOMPLETE_CHARACTER)
    held_chars = max(map(len, stop_strings), default=1) - 1
    return text[: max(len(text) - held_chars, 0)]


def _shared_length(first: list[int], second: list[int]) -> int:
    return len(commonprefix([first, second]))  # noqa: RUF071  (tokens, not paths)


def _new_generator(seed: int | None) -> torch.Generator:
    generator = torch.Generator()
    if seed is None:
        generator.seed()
    else:
        generator.manual_seed(seed)
    return generator


def _sample(logits: torch.Tensor, sequence: _Sequence) -> int:
    """Choose the next token: the likeliest one, or a random one within `top_p`."""
    generation = sequence.generation
    if generation.temperature < _GREEDY_BELOW_TEMPERATURE:
        return int(logits.argmax())
    scaled = logits.cpu() / generation.temperature
    probabilities, tokens = scaled.softmax(-1).sort(descending=True)
    mass_before = probabilities.cumsum(-1) - probabilities
    probabilities[mass_before >= generation.top_p] = 0
    return int(tokens[torch.multinomial(probabilities, 1, generator=sequence.random)])
