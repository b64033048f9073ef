"""Has a running `llama-server` generate replies. It is sent tokens, and never text to tokenize."""

import asyncio
import codecs
import json
import traceback
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus
from typing import Any

import aiohttp

from reactune_serve.base.json_values import Json
from reactune_serve.engines.api.backend import GRAMMAR_FAILED, Generation, GrammarError, TokenScore
from reactune_serve.engines.llamacpp.gbnf import to_gbnf
from reactune_serve.engines.llamacpp.openings import split_opening
from reactune_serve.model.gguf.bytewise import read_bytes, spell_bytes

_URL = "http://llama-server/completion"
_CACHED_GRAMMARS = 64
_ABORT_CHECK_INTERVAL_S = 0.25
_SEEDS = 2**32 - 1
"""llama.cpp takes a seed below this. The number itself asks for a random one."""
_FORCING_BIAS = 1000
_LOWEST_LOGPROB = -100.0
"""llama.cpp computes probabilities in 32 bits, so anything lower is a rounded zero."""
_RESULT_FIELDS = [
    "content",
    "tokens",
    "stop",
    "stop_type",
    "timings",
    "completion_probabilities",
]
_DATA_PREFIX = b"data: "
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


@dataclass(frozen=True)
class Grammar:
    """Holds a grammar in GBNF, both whole and without the fixed text that opens every reply."""

    whole: str
    opening: str
    after_opening: str


class LlamaBackend:
    """Implements `Backend` with the `llama-server` that listens on the Unix socket `address`."""

    def __init__(self, address: str, tokenizer: Any, *, prefix_caching: bool = True) -> None:
        self.tokenizer = tokenizer
        self._address = address
        self._prefix_caching = prefix_caching
        self._tasks: set[asyncio.Task[None]] = set()

    def start_grammar(self, structural_tag: str) -> Grammar:
        """Return the compiled grammar, or raise `GrammarError`."""
        return _compile(structural_tag)

    def submit(self, generation: Generation) -> None:
        """Start a generation on the running event loop."""
        task = asyncio.create_task(self._run_until_aborted(generation))
        self._tasks.add(task)  # The loop itself would not keep it alive.
        task.add_done_callback(self._tasks.discard)

    async def _run_until_aborted(self, generation: Generation) -> None:
        work = asyncio.create_task(self._run(generation))
        while not generation.finish_reason:
            await asyncio.wait([work], timeout=_ABORT_CHECK_INTERVAL_S)
            generation.on_progress()  # This also lets the API see whether its client has gone.
        work.cancel()  # llama-server stops when the connection closes.

    async def _run(self, generation: Generation) -> None:
        # A session for each reply is cheap on a Unix socket, and never holds a stale connection.
        connector = aiohttp.UnixConnector(self._address)
        try:
            async with aiohttp.ClientSession(
                connector=connector, timeout=aiohttp.ClientTimeout()
            ) as http:
                await self._score_prompt(http, generation)
                await self._generate(http, generation)
        except GrammarError:
            generation.finish_reason = GRAMMAR_FAILED
        except Exception:
            traceback.print_exc()
            generation.finish_reason = "error"

    async def _generate(self, http: aiohttp.ClientSession, generation: Generation) -> None:
        self._write_opening(generation)
        async with http.post(_URL, json=self._request(generation)) as response:
            if generation.grammar and response.status == HTTPStatus.BAD_REQUEST:
                raise GrammarError
            decoder = _Utf8Decoder(errors="replace")
            if not (response.ok and generation.streamed):
                _add_result(generation, await _read_result(response), decoder)
                return
            async for line in response.content:
                if line.startswith(_DATA_PREFIX):
                    _add_result(generation, json.loads(line.removeprefix(_DATA_PREFIX)), decoder)
                    generation.on_progress()
        if not generation.finish_reason:
            raise ConnectionError("llama-server ended the stream before the reply was complete.")

    def _write_opening(self, generation: Generation) -> None:
        """Start the reply with its grammar's opening, unless that could change the result."""
        if not generation.grammar or generation.top_logprobs is not None:
            return
        opening = generation.grammar.opening
        tokens = self.tokenizer.encode(opening, add_special_tokens=False)
        # A normaliser may change the text, and a grammar's text never stands for a control token.
        is_exact = self.tokenizer.decode(tokens, skip_special_tokens=True) == opening
        may_stop = any(_may_start_in(opening, stop) for stop in generation.stop)
        if is_exact and not may_stop and len(tokens) < generation.max_tokens:
            generation.output += tokens
            generation.text = opening

    def _request(self, generation: Generation) -> Json:
        body = {
            "prompt": generation.prompt + generation.output,
            "n_predict": generation.max_tokens - len(generation.output),
            "temperature": generation.temperature,
            "top_p": generation.top_p,
            # By default there are more, such as top_k and min_p, which no client asked for.
            "samplers": ["temperature", "top_p"],
            "stop": list(map(spell_bytes, generation.stop)),
            "stream": generation.streamed,
            "cache_prompt": self._prefix_caching,
            "return_tokens": True,
            "response_fields": _RESULT_FIELDS,
        }
        if generation.top_p == 1:
            body["samplers"] = ["temperature"]
        if generation.seed is not None:
            body["seed"] = generation.seed % _SEEDS
        if generation.top_logprobs is not None:
            body["n_probs"] = max(generation.top_logprobs, 1)
        if grammar := generation.grammar:
            body["grammar"] = grammar.after_opening if generation.output else grammar.whole
        return body

    async def _score_prompt(self, http: aiohttp.ClientSession, generation: Generation) -> None:
        """Have the model write each token in turn, because llama-server scores no prompt."""
        prompt = generation.prompt
        for position in range(len(prompt) - generation.scored_prompt_tokens, len(prompt)):
            body = {
                "prompt": prompt[:position],
                "logit_bias": [[prompt[position], _FORCING_BIAS]],
                "n_predict": 1,
                "n_probs": 1,
                "temperature": 0,
                "samplers": ["temperature"],
                "response_fields": _RESULT_FIELDS,
            }
            async with http.post(_URL, json=body) as response:
                result = await _read_result(response)
            (entry,) = result["completion_probabilities"]
            generation.prompt_logprobs[position] = _read_score(entry).logprob


@lru_cache(maxsize=_CACHED_GRAMMARS)
def _compile(structural_tag: str) -> Grammar:
    try:
        reply_format = json.loads(structural_tag)["format"]
        whole = to_gbnf(reply_format)
        opening, rest = split_opening(reply_format)
        return Grammar(whole, opening, to_gbnf(rest) if opening else whole)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise GrammarError(repr(error)) from None


def _may_start_in(text: str, stop: str) -> bool:
    """Return whether `text` holds the stop string, or ends with a start of it."""
    starts = (stop[:length] for length in range(1, min(len(stop), len(text)) + 1))
    return stop in text or any(map(text.endswith, starts))


async def _read_result(response: aiohttp.ClientResponse) -> Json:
    if not response.ok:
        raise RuntimeError(f"llama-server answered {response.status}: {await response.text()}")
    return dict(await response.json())


def _add_result(generation: Generation, result: Json, decoder: codecs.IncrementalDecoder) -> None:
    """Add a whole reply, or one part of a stream, to the generation."""
    generation.text += decoder.decode(read_bytes(result["content"]), final=result["stop"])
    generation.output += result["tokens"]
    for entry in result.get("completion_probabilities", ()):
        generation.scores.append(_read_score(entry, generation.top_logprobs or 0))
    if result["stop"]:
        generation.cached_tokens = min(result["timings"]["cache_n"], len(generation.prompt))
        generation.finish_reason = "length" if result["stop_type"] == "limit" else "stop"


def _read_score(entry: Json, listed: int = 0) -> TokenScore:
    likeliest = tuple(map(_read_score, entry.get("top_logprobs", [])[:listed]))
    return TokenScore(entry["id"], max(entry["logprob"], _LOWEST_LOGPROB), likeliest)
