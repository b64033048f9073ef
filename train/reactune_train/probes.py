"""Picks a few training steps and scores them, so that a server can be checked without torch."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import torch

from reactune_serve.model.folder import Probe
from reactune_train.examples import Example
from reactune_train.sequences import ExampleTokenizer

_CANDIDATE_EXAMPLES = 16
_SCORED_TOKENS = 96
_DECIMALS = 5


def choose_probes(examples: Iterable[Example], tokenizer: ExampleTokenizer) -> list[Probe]:
    """Return the first and the last step of a short run, still without log-probabilities."""
    usable = (example for example in examples if tokenizer.sequences(example))
    probes_by_run: dict[str, list[Probe]] = {}
    for example in islice(usable, _CANDIDATE_EXAMPLES):
        probes_by_run.setdefault(example.id, []).extend(_probes_of(example, tokenizer))
    runs = list(probes_by_run.values())
    # Prefer a run of several steps: it starts with a tool call, which can then be checked too.
    candidates = [probes for probes in runs if len(probes) > 1] or runs
    shortest = min(candidates, key=lambda probes: len(probes[-1].prompt_tokens))
    if len(shortest) == 1:
        return shortest
    return [shortest[0], shortest[-1]]


def _probes_of(example: Example, tokenizer: ExampleTokenizer) -> Iterator[Probe]:
    """Yield a probe for each trained step, until one is too long."""
    chat = example.escaped_chat()
    for index, (prompt, reply) in zip(example.targets(), tokenizer.steps(example), strict=False):
        if len(prompt) + len(reply.tokens) > tokenizer.max_tokens:
            return
        yield Probe(
            messages=chat[:index],
            tools=example.tools,
            reply=chat[index],
            prompt_tokens=prompt,
            reply_tokens=reply.tokens,
        )


def log_probabilities(model: Any, probe: Probe) -> list[float]:
    """Return the model's log-probabilities of the probe's last tokens.

    They include the end of the prompt, because its tokens tell two tuned models apart best.
    """
    tokens = torch.tensor([probe.prompt_tokens + probe.reply_tokens], device=model.device)
    count = min(_SCORED_TOKENS, tokens.shape[1] - 1)
    with torch.inference_mode():
        logits = model(input_ids=tokens, logits_to_keep=count + 1, use_cache=False).logits
    # The logits at one position predict the token at the next.
    distributions = logits[0, -count - 1 : -1].float().log_softmax(-1)
    scores = distributions.gather(1, tokens[0, -count:, None])
    return [round(score, _DECIMALS) for score in scores[:, 0].tolist()]
