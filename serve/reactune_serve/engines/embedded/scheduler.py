"""Continuous batching: requests join and leave between tokens, and reuse any cached prefix."""

import queue
import threading
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

import torch

from reactune_serve.engines.embedded.model import Chunk, KeyValues, next_logits, prompt_logprobs
from reactune_serve.model.templates import stop_tokens

_MAX_RUNNING = 32
_PREFILL_TOKENS = 512
_CACHE_BYTES = 1 << 30
_WORTH_WAITING_FOR = 16


@dataclass(eq=False)
class Generation:
    prompt: list[int]
    max_tokens: int
    on_progress: Callable[[], None]
    """Called on the engine's thread when `text` has grown or `finish_reason` is set."""
    temperature: float = 0
    top_p: float = 1
    seed: int | None = None
    stop: list[str] = field(default_factory=list)
    score_prompt: bool = False
    output: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    prompt_logprobs: list[float] = field(default_factory=list)
    text: str = ""
    """The text that is safe to send: it never holds the start of a stop string."""
    cached_tokens: int = 0
    finish_reason: str | None = None


@dataclass(eq=False)
class _Running:
    generation: Generation
    cache: KeyValues
    random: torch.Generator

    def pending(self) -> list[int]:
        return (self.generation.prompt + self.generation.output)[len(self.cache.tokens) :]


class Scheduler:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._model = model
        self._stop_tokens = stop_tokens(tokenizer, model.generation_config)
        self._inbox: queue.SimpleQueue[Generation] = queue.SimpleQueue()
        self._waiting: list[Generation] = []
        self._running: list[_Running] = []
        self._kept: deque[KeyValues] = deque()
        threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, generation: Generation) -> None:
        """Start a generation. Setting its `finish_reason` abandons it."""
        self._inbox.put(generation)

    def _serve(self) -> None:
        while True:
            while not (self._inbox.empty() and (self._running or self._waiting)):
                self._waiting.append(self._inbox.get())
            try:
                with torch.inference_mode():
                    self._waiting = [g for g in self._waiting if not self._admit(g)]
                    self._step()
            except Exception:
                traceback.print_exc()
                for generation in self._waiting + [run.generation for run in self._running]:
                    generation.finish_reason = "error"
                    generation.on_progress()
                self._waiting, self._running = [], []

    def _admit(self, generation: Generation) -> bool:
        if generation.finish_reason:
            return True
        if len(self._running) >= _MAX_RUNNING:
            return False
        prompt = generation.prompt[:-1]  # The last token is always computed, for its logits.
        caches = [*self._kept, *(run.cache for run in self._running)]
        best = max(caches, key=lambda cache: _shared(cache.tokens, prompt), default=None)
        reusable = _shared(best.tokens, prompt) if best else 0
        soon = (_shared(run.generation.prompt, prompt) for run in self._running)
        if max(soon, default=0) > reusable + _WORTH_WAITING_FOR:
            return False
        if generation.score_prompt:
            generation.prompt_logprobs = prompt_logprobs(self._model, generation.prompt)
        cache = KeyValues(len(generation.prompt) + generation.max_tokens)
        if best and reusable:
            cache.copy_prefix(best, reusable)
            if reusable == len(best.tokens) and best in self._kept:
                self._kept.remove(best)  # The new sequence holds all of it.
        generation.cached_tokens = reusable
        random = torch.Generator()
        random.seed() if generation.seed is None else random.manual_seed(generation.seed)
        self._running.append(_Running(generation, cache, random))
        return True

    def _step(self) -> None:
        budget = _PREFILL_TOKENS
        batch: list[tuple[_Running, Chunk]] = []
        for run in self._running:
            tokens = run.pending()[: max(budget, 1)]
            budget -= len(tokens)
            batch.append((run, Chunk(run.cache, tokens)))
        if not batch:
            return
        logits = next_logits(self._model, [chunk for _, chunk in batch])
        for (run, _), scores in zip(batch, logits, strict=True):
            if not run.pending() and not run.generation.finish_reason:
                token = _sample(scores, run)
                run.generation.logprobs.append(float(scores[token] - scores.logsumexp(-1)))
                self._append(run.generation, token)
            if run.generation.finish_reason:
                self._running.remove(run)
                self._kept.append(run.cache)
                while sum(cache.size() for cache in self._kept) > _CACHE_BYTES:
                    self._kept.popleft()

    def _append(self, generation: Generation, token: int) -> None:
        generation.output.append(token)
        ended = token in self._stop_tokens
        spoken = generation.output[:-1] if ended else generation.output
        text = self.tokenizer.decode(
            spoken, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        stops = [at for stop in generation.stop if (at := text.find(stop)) >= 0]
        if stops or ended or len(generation.output) >= generation.max_tokens:
            generation.text = text[: min(stops, default=len(text))]
            generation.finish_reason = "stop" if stops or ended else "length"
        else:
            text = text.rstrip("\ufffd")  # Part of a character.
            held = max(map(len, generation.stop), default=1) - 1
            generation.text = text[: max(len(text) - held, 0)]
        generation.on_progress()


def _shared(a: list[int], b: list[int]) -> int:
    return len(commonprefix([a, b]))  # noqa: RUF071  (tokens, not paths)


def _sample(scores: torch.Tensor, run: _Running) -> int:
    generation = run.generation
    if generation.temperature < 1e-5:
        return int(scores.argmax())
    chances, tokens = (scores.cpu() / generation.temperature).softmax(-1).sort(descending=True)
    chances[chances.cumsum(-1) - chances >= generation.top_p] = 0
    return int(tokens[torch.multinomial(chances, 1, generator=run.random)])
