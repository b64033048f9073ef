"""Guesses a reply's next tokens from the server's earlier replies, and from its own prompt.

An agent's replies are fixed phrases around text that it copies. vLLM's n-gram lookup finds only the
copies, because a student that is trained to work without its prompt has no phrases there. The model
checks every guess, so this changes a reply's speed and never its text.

Tokens are held as the characters of a string, which can be sliced, hashed and searched quickly.
A *confidence* is a moving average of how often a source of guesses has been right.
"""

from collections.abc import Sequence
from typing import Any

_CONTEXT_LENGTHS = (12, 6, 3, 2, 1)
"""The numbers of preceding tokens by which a phrase's next token is looked up."""
_LONGEST_COPY_MATCH = 4
_MAX_PHRASES = 200_000
_PHRASE_LEARNING_RATE = 0.3
_COPY_LEARNING_RATE = 0.02
_NEW_PHRASE_CONFIDENCE = 0.3
_REPLACE_BELOW_CONFIDENCE = _NEW_PHRASE_CONFIDENCE / 2

# A draft ends when its chance of being right falls below a threshold. That grows with the batch: a
# wrong guess is nearly free in a small batch, but takes the place of useful work in a large one.
_BASE_THRESHOLD = 0.15
_THRESHOLD_PER_REQUEST = 0.03
_MAX_THRESHOLD = 0.6


class Drafter:
    """Proposes tokens to vLLM, whose `custom_class` speculation calls it after each step."""

    def __init__(self, config: Any) -> None:
        self._max_draft_tokens: int = config.speculative_config.num_speculative_tokens
        self._max_model_len: int = config.model_config.max_model_len
        self._phrases: dict[str, tuple[str, float]] = {}
        """For each context, the token that is expected next and the confidence in it."""
        self._copy_confidence = [length / (length + 2) for length in range(_LONGEST_COPY_MATCH + 1)]
        """For each length of match, the confidence in a copied token. Longer starts higher."""

    def load_model(self, *_: object, **__: object) -> None:
        """Do nothing. vLLM calls this on every proposer, but this one has no weights."""

    def propose(
        self, sampled: Sequence[Sequence[int]], lengths: Any, tokens: Any, **_: object
    ) -> list[list[int]]:
        """Learn from the new tokens, and return a draft for each request in the batch.

        Row `i` of `tokens` has `lengths[i]` tokens, and ends in the new ones, `sampled[i]`.
        """
        threshold = min(_MAX_THRESHOLD, _BASE_THRESHOLD + _THRESHOLD_PER_REQUEST * len(sampled))
        drafts: list[list[int]] = []
        for new_tokens, length, row in zip(sampled, lengths, tokens, strict=False):
            if not new_tokens:
                drafts.append([])
                continue
            text = "".join(map(chr, row[:length].tolist()))
            for position in range(len(text) - len(new_tokens), len(text)):
                self._learn(text[:position], text[position])
            max_tokens = min(self._max_draft_tokens, self._max_model_len - len(text) - 1)
            drafts.append([ord(token) for token in self._draft(text, max_tokens, threshold)])
        return drafts

    def _draft(self, text: str, max_tokens: int, threshold: float) -> str:
        draft = ""
        chance = 1.0
        while len(draft) < max_tokens:
            token, confidence = self._best_guess(text + draft)
            chance *= confidence
            if chance < threshold:
                break
            draft += token
        return draft

    def _best_guess(self, text: str) -> tuple[str, float]:
        """Return the most confident guess at the next token, from a phrase or from a copy."""
        guesses = []
        for length in _CONTEXT_LENGTHS:
            if phrase := self._phrases.get(text[-length:]):
                guesses.append(phrase)
        copied_token, match_length = _guess_by_copying(text)
        guesses.append((copied_token, self._copy_confidence[match_length]))
        return max(guesses, key=lambda guess: guess[1])

    def _learn(self, text: str, token: str) -> None:
        """Update the guesses and their confidence, now that `token` has followed `text`."""
        copied_token, match_length = _guess_by_copying(text)
        if match_length:
            error = float(copied_token == token) - self._copy_confidence[match_length]
            self._copy_confidence[match_length] += _COPY_LEARNING_RATE * error
        if len(self._phrases) > _MAX_PHRASES:
            self._phrases.clear()  # Common phrases are learnt again within a few replies.
        for context in {text[-length:] for length in _CONTEXT_LENGTHS}:
            if context not in self._phrases:
                self._phrases[context] = token, _NEW_PHRASE_CONFIDENCE
                continue
            guess, confidence = self._phrases[context]
            confidence += _PHRASE_LEARNING_RATE * (float(guess == token) - confidence)
            if confidence < _REPLACE_BELOW_CONFIDENCE:
                guess = token
            self._phrases[context] = guess, confidence


def _guess_by_copying(text: str) -> tuple[str, int]:
    """Find the latest earlier place where the end of `text` occurs.

    Returns the token that followed there and the length of the match, which is 0 if there is none.
    """
    for length in range(_LONGEST_COPY_MATCH, 0, -1):
        position = text.rfind(text[-length:], 0, -1)
        if position >= 0:
            return text[position + length], length
    return "", 0
