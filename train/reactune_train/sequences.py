"""Turns an example into token sequences with a loss weight on each token.

Each step is the prompt exactly as a server renders it, then the reply up to its end-of-turn token.
That needs no generation markers, and it is right for templates that rewrite earlier turns. A step
that only extends the one before joins its sequence.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from jinja2 import TemplateError

from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.model.templates import encode, render
from reactune_train.examples import Example
from reactune_train.settings import TrainSettings


@dataclass
class TokenSequence:
    tokens: list[int]
    weights: list[float]
    """The weight of predicting each token from those before it."""


class _DroppedError(Exception):
    """The example cannot be trained on, for the reason given."""


class Tokenizer:
    def __init__(self, tokenizer: Any, stop_tokens: set[int], settings: TrainSettings) -> None:
        self.tokenizer, self.stop_tokens, self._settings = tokenizer, stop_tokens, settings
        self.longest = settings.max_run_tokens
        self.counts: Counter[str] = Counter()
        """Examples that were dropped or cut, by reason."""
        added = tokenizer.added_tokens_decoder.values()
        special = {*tokenizer.all_special_tokens, *(t.content for t in added if t.special)}
        self._control = re.compile("|".join(map(re.escape, special)))

    def rows(self, examples: Iterable[Example]) -> Iterator[Json]:
        """A dataset row for each run that can be trained on."""
        for _, parts in groupby(examples, key=lambda example: example.id):
            run = list(parts)
            if sequences := [sequence for part in run for sequence in self.sequences(part)]:
                yield {
                    "group": run[0].group or run[0].id,
                    "tokens": [sequence.tokens for sequence in sequences],
                    "weights": [sequence.weights for sequence in sequences],
                }

    def sequences(self, example: Example) -> list[TokenSequence]:
        joined: list[TokenSequence] = []
        context = float(self._settings.context_weight)
        try:
            for prompt, reply in self.steps(example):
                if len(prompt) + len(reply.tokens) > self.longest:
                    if self._settings.too_long == "drop" or not joined:
                        raise _DroppedError("too_long")
                    self.counts["cut_at_a_step"] += 1
                    break
                if not joined or prompt[: len(joined[-1].tokens)] != joined[-1].tokens:
                    joined.append(TokenSequence([], []))
                last = joined[-1]
                last.weights += [context] * (len(prompt) - len(last.tokens)) + reply.weights
                last.tokens = prompt + reply.tokens
            if not joined:
                raise _DroppedError("no_target")
        except _DroppedError as reason:
            self.counts[str(reason)] += 1
            return []
        return joined

    def steps(self, example: Example) -> Iterator[tuple[list[int], TokenSequence]]:
        """The prompt and the reply of each assistant turn that is a target."""
        messages = example.escaped_chat()
        if self._control.search(json.dumps([messages, example.tools], ensure_ascii=False)):
            raise _DroppedError("control_token")
        thoughts, targets = iter(example.thoughts), set(example.targets())
        for index, message in enumerate(example.messages):
            thought = next(thoughts, "") if message.role == "assistant" else ""
            if index not in targets:
                continue
            try:
                prompt, reply = self._texts(messages[:index], messages[index], example.tools)
            except (TemplateError, LookupError, TypeError, ValueError):
                raise _DroppedError("refused_by_template") from None
            prompt_tokens = encode(self.tokenizer, prompt)
            yield prompt_tokens, self._reply(prompt, prompt_tokens, reply, thought, message.weight)

    def _texts(
        self, history: list[Json], message: Json, tools: list[Json] | None
    ) -> tuple[str, str]:
        prompt = render(self.tokenizer, history, tools, generation=True)
        # A template may move the system prompt or the tools once a reply follows them. The reply
        # is then read off a conversation that has neither.
        for before, listed in ((history, tools), ([{"role": "user", "content": "?"}], None)):
            start = (
                prompt
                if before is history
                else render(self.tokenizer, before, None, generation=True)
            )
            whole = render(self.tokenizer, [*before, message], listed, generation=False)
            if whole.startswith(start):
                reply = whole[len(start) :]
                if message.get("content", "").strip() not in reply:
                    raise _DroppedError("changed_by_template")
                return prompt, reply
        raise InputError(
            "The chat template starts a reply differently in training and in serving, as those of "
            "thinking-only models do. Use the model's instruct variant, or set train.chat_template."
        )

    def _reply(
        self, prompt: str, prompt_tokens: list[int], reply: str, thought: str, weight: float
    ) -> TokenSequence:
        # In context first, since some tokenizers put a space before a text's first word.
        for lead, skip in ((prompt, len(prompt_tokens)), ("", 0)):
            encoded = self.tokenizer(
                lead + reply, add_special_tokens=False, return_offsets_mapping=True, verbose=False
            )
            if encoded["input_ids"][:skip] == prompt_tokens[:skip]:
                break
        tokens, spans = encoded["input_ids"][skip:], encoded["offset_mapping"][skip:]
        end = next((i + 1 for i, token in enumerate(tokens) if token in self.stop_tokens), None)
        if end is None:
            stops = ", ".join(self.tokenizer.convert_ids_to_tokens(sorted(self.stop_tokens)))
            raise InputError(
                f"The chat template ends no reply with a token that stops this model ({stops}), so "
                "it would never stop. Use an instruct model, or another train.chat_template."
            )
        # The json dialect writes keys before its thought, and a short thought may spell one.
        quoted = reply.find(f': "{thought}"')
        start = len(lead) + (quoted + 3 if quoted >= 0 and reply[0] == "{" else reply.find(thought))
        in_thought = range(start, start + len(thought)) if thought in reply else range(0)
        settings = self._settings
        weights = [
            float(
                weight
                * (settings.thought_weight if stop - 1 in in_thought else settings.action_weight)
            )
            for _, stop in spans[:end]
        ]
        return TokenSequence(tokens[:end], weights)
