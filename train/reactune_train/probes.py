"""Picks a few training steps and scores them, so that a server can be checked without torch."""

from collections.abc import Iterable
from itertools import islice, takewhile
from typing import Any

import torch

from reactune_serve.model.folder import Probe
from reactune_train.examples import Example
from reactune_train.sequences import Tokenizer, TokenSequence

_CANDIDATES = 16
_SCORED_TOKENS = 96


def choose_probes(examples: Iterable[Example], tokenizer: Tokenizer) -> list[Probe]:
    """The first and last step of a short run, as yet without their log-probabilities."""

    def fits(step: tuple[list[int], TokenSequence]) -> bool:
        return len(step[0]) + len(step[1].tokens) <= tokenizer.longest

    usable = (example for example in examples if tokenizer.sequences(example))
    runs: dict[str, list[Probe]] = {}
    for example in islice(usable, _CANDIDATES):
        chat, fitting = example.escaped_chat(), takewhile(fits, tokenizer.steps(example))
        runs.setdefault(example.id, []).extend(
            Probe(
                messages=chat[:index],
                tools=example.tools,
                reply=chat[index],
                prompt_tokens=prompt,
                reply_tokens=reply.tokens,
            )
            for index, (prompt, reply) in zip(example.targets(), fitting, strict=False)
        )
    # A run of several steps starts with a call.
    steps = min(runs.values(), key=lambda run: (len(run) < 2, len(run[-1].prompt_tokens)))
    return steps[:1] + steps[1:][-1:]


def log_probabilities(model: Any, probe: Probe) -> list[float]:
    """Of the probe's last tokens. Those of the prompt tell two tuned models apart best."""
    tokens = torch.tensor([probe.prompt_tokens + probe.reply_tokens])
    count = min(_SCORED_TOKENS, tokens.shape[1] - 1)
    with torch.inference_mode():
        logits = model(input_ids=tokens, logits_to_keep=count + 1, use_cache=False).logits
    scores = logits[0, -count - 1 : -1].float().log_softmax(-1).gather(1, tokens[0, -count:, None])
    return [round(score, 5) for score in scores[:, 0].tolist()]
