"""Turns an example into token sequences with a loss weight on each token.

Each step is the prompt exactly as a server renders it, then the reply up to its end-of-turn token.
That needs no generation markers, and it is right for templates that rewrite earlier turns. A step
that only extends the one before joins its sequence.
"""

import json
import re
import sys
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
from reactune_train.settings import CUT, TOO_LONG, TrainSettings

_JSON_VALUE_START = ': "'


@dataclass
class TokenSequence:
    """Holds tokens, and a loss weight for each."""

    tokens: list[int]
    weights: list[float]
    """The weight of predicting each token from those before it."""


class _DroppedError(Exception):
    """The example cannot be trained on. The message is the code of the reason."""


class ExampleTokenizer:
    """Tokenizes examples with a Hugging Face tokenizer, and counts those that it drops or cuts."""

    def __init__(self, tokenizer: Any, stop_tokens: set[int], settings: TrainSettings) -> None:
        self.tokenizer = tokenizer
        self.stop_tokens = stop_tokens
        self.max_tokens = settings.max_run_tokens or sys.maxsize
        self.counts: Counter[str] = Counter()
        """The number of examples that were dropped or cut, by reason."""
        self._settings = settings
        self._control_tokens = _control_token_pattern(tokenizer)

    def rows(self, examples: Iterable[Example]) -> Iterator[Json]:
        """Yield a dataset row for each run that can be trained on.

        Neighbouring examples with the same id are parts of one run.
        """
        for _, group in groupby(examples, key=lambda example: example.id):
            parts = list(group)
            if sequences := self._sequences_of_run(parts):
                yield {
                    "group": parts[0].group or parts[0].id,
                    "tokens": [sequence.tokens for sequence in sequences],
                    "weights": [sequence.weights for sequence in sequences],
                }

    def losses(self) -> Json:
        """Return what was dropped and what was cut, as fields of `TrainingSummary`."""
        dropped = {reason: count for reason, count in self.counts.items() if reason != CUT}
        return {"dropped": dropped, "cut": self.counts[CUT]}

    def _sequences_of_run(self, parts: list[Example]) -> list[TokenSequence]:
        """Return a run's sequences. However many parts are too long, the run is counted once."""
        earlier, self.counts = self.counts, Counter()
        sequences = [sequence for part in parts for sequence in self.sequences(part)]
        if self.counts.pop(TOO_LONG, 0) + self.counts.pop(CUT, 0):
            self.counts[CUT if sequences else TOO_LONG] = 1
        self.counts = earlier + self.counts
        return sequences

    def sequences(self, example: Example) -> list[TokenSequence]:
        """Return the sequences to train on. A dropped example has none, and is counted."""
        try:
            return self._join_steps(example)
        except _DroppedError as reason:
            self.counts[str(reason)] += 1
            return []

    def steps(self, example: Example) -> Iterator[tuple[list[int], TokenSequence]]:
        """Yield the prompt's tokens and the weighted reply for each turn that is trained on.

        It raises for an example that has to be dropped, so check with `sequences` first.
        """
        messages = example.escaped_chat()
        if self._control_tokens.search(json.dumps([messages, example.tools], ensure_ascii=False)):
            raise _DroppedError("control_token")
        thoughts = iter(example.thoughts)
        targets = set(example.targets())
        for index, message in enumerate(example.messages):
            if message.role != "assistant":
                continue
            thought = next(thoughts, "")
            if index not in targets:
                continue
            try:
                prompt, reply = self._render_step(messages[:index], messages[index], example.tools)
            except (TemplateError, LookupError, TypeError, ValueError):
                raise _DroppedError("refused_by_template") from None
            prompt_tokens = encode(self.tokenizer, prompt)
            reply_tokens, last_chars = self._encode_reply(prompt, prompt_tokens, reply)
            weights = self._loss_weights(last_chars, _find_thought(reply, thought), message.weight)
            yield prompt_tokens, TokenSequence(reply_tokens, weights)

    def _join_steps(self, example: Example) -> list[TokenSequence]:
        sequences: list[TokenSequence] = []
        context_weight = float(self._settings.context_weight)
        for prompt, reply in self.steps(example):
            if len(prompt) + len(reply.tokens) > self.max_tokens:
                if self._settings.too_long == "drop" or not sequences:
                    raise _DroppedError(TOO_LONG)
                self.counts[CUT] += 1
                break
            if not sequences or not _starts_with(prompt, sequences[-1].tokens):
                sequences.append(TokenSequence([], []))
            sequence = sequences[-1]
            new_context_length = len(prompt) - len(sequence.tokens)
            sequence.weights += [context_weight] * new_context_length + reply.weights
            sequence.tokens = prompt + reply.tokens
        if not sequences:
            raise _DroppedError("no_target")
        return sequences

    def _render_step(
        self, history: list[Json], message: Json, tools: list[Json] | None
    ) -> tuple[str, str]:
        """Return the text of the prompt, and the text that `message` adds to it."""
        prompt = render(self.tokenizer, history, tools, generation=True)
        conversation = render(self.tokenizer, [*history, message], tools, generation=False)
        if conversation.startswith(prompt):
            reply = conversation.removeprefix(prompt)
        else:  # A template may move the system prompt or the tools once a reply follows them.
            reply = self._render_reply_alone(message)
        if message.get("content", "").strip() not in reply:
            raise _DroppedError("changed_by_template")
        return prompt, reply

    def _render_reply_alone(self, message: Json) -> str:
        """Return the text of a reply in a conversation that has no system prompt and no tools."""
        history = [{"role": "user", "content": "?"}]
        prompt = render(self.tokenizer, history, None, generation=True)
        conversation = render(self.tokenizer, [*history, message], None, generation=False)
        if conversation.startswith(prompt):
            return conversation.removeprefix(prompt)
        raise InputError(
            "The chat template starts a reply differently in training and in serving, as those of "
            "thinking-only models do. Use the model's instruct variant, or set train.chat_template."
        )

    def _encode_reply(
        self, prompt: str, prompt_tokens: list[int], reply: str
    ) -> tuple[list[int], list[int]]:
        """Return the reply's tokens up to its stop token, and where in `reply` each one ends.

        The place of a token is the index of its last character.
        """
        # Encode it after the prompt, since some tokenizers put a space before a text's first word.
        tokens, spans = self._encode_with_spans(prompt + reply)
        if _starts_with(tokens, prompt_tokens):
            tokens = tokens[len(prompt_tokens) :]
            last_chars = [end - 1 - len(prompt) for _, end in spans[len(prompt_tokens) :]]
        else:  # A token spans the border, but a server gets the prompt's tokens unchanged.
            tokens, spans = self._encode_with_spans(reply)
            last_chars = [end - 1 for _, end in spans]
        length = self._length_with_stop_token(tokens)
        return tokens[:length], last_chars[:length]

    def _encode_with_spans(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        encoded = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        return encoded["input_ids"], encoded["offset_mapping"]

    def _length_with_stop_token(self, tokens: list[int]) -> int:
        for length, token in enumerate(tokens, start=1):
            if token in self.stop_tokens:
                return length
        names = ", ".join(self.tokenizer.convert_ids_to_tokens(sorted(self.stop_tokens)))
        raise InputError(
            f"The chat template ends no reply with a token that stops this model ({names}), so "
            "it would never stop. Use an instruct model, or another train.chat_template."
        )

    def _loss_weights(
        self, last_chars: list[int], thought_chars: range, turn_weight: float
    ) -> list[float]:
        """Weigh each token of a reply. One that ends inside the thought is part of the thought."""
        thought_weight = float(turn_weight * self._settings.thought_weight)
        action_weight = float(turn_weight * self._settings.action_weight)
        return [thought_weight if char in thought_chars else action_weight for char in last_chars]


def _control_token_pattern(tokenizer: Any) -> re.Pattern[str]:
    control_tokens = set(tokenizer.all_special_tokens)
    for token in tokenizer.added_tokens_decoder.values():
        if token.special:
            control_tokens.add(token.content)
    return re.compile("|".join(map(re.escape, control_tokens)))


def _starts_with(tokens: list[int], prefix: list[int]) -> bool:
    return tokens[: len(prefix)] == prefix


def _find_thought(reply: str, thought: str) -> range:
    """Return the indices of the thought's characters in `reply`, or none if it is not there."""
    if thought not in reply:
        return range(0)
    start = reply.find(thought)
    # The json dialect writes keys before its thought, and a short thought may occur in one of them.
    as_json_value = f'{_JSON_VALUE_START}{thought}"'
    if reply.startswith("{") and as_json_value in reply:
        start = reply.find(as_json_value) + len(_JSON_VALUE_START)
    return range(start, start + len(thought))
