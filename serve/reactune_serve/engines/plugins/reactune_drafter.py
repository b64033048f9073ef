"""Guesses a reply's next tokens from the server's earlier replies, and from its own prompt.

An agent's replies are stock phrases around text that it copies. vLLM's n-gram lookup finds only the
copies, and a student that has absorbed its prompt has no phrases there. The model checks every
guess, so this changes a reply's speed and never its text.

Tokens are held as the characters of a string, which can be sliced, hashed and searched quickly.
"""

from collections.abc import Sequence
from typing import Any

_CONTEXTS = (12, 6, 3, 2, 1)
_LONGEST_MATCH = 4
_MAX_PHRASES = 200_000
_LEARNING_RATE = 0.3
_NEW_TRUST = 0.3


class Drafter:
    """The proposer that vLLM's `custom_class` speculation calls after each step."""

    def __init__(self, config: Any) -> None:
        self._most: int = config.speculative_config.num_speculative_tokens
        self._max_length: int = config.model_config.max_model_len
        self._phrases: dict[str, tuple[str, float]] = {}
        self._copy_trust = [length / (length + 2) for length in range(_LONGEST_MATCH + 1)]

    def load_model(self, *_: object, **__: object) -> None:
        """vLLM asks every proposer to, and this one has no weights."""

    def propose(
        self, sampled: Sequence[Sequence[int]], lengths: Any, tokens: Any, **_: object
    ) -> list[list[int]]:
        """Row `i` of `tokens` has `lengths[i]` tokens, and ends in the new ones, `sampled[i]`."""
        # A wrong guess is nearly free in a small batch, and takes another's place in a large one.
        floor = min(0.6, 0.15 + 0.03 * len(sampled))
        drafts: list[list[int]] = []
        for new, length, row in zip(sampled, lengths, tokens, strict=False):
            text = "".join(map(chr, row[:length].tolist())) if new else ""
            for end in range(len(text) - len(new), len(text)):
                self._learn(text[:end], text[end])
            room = min(self._most, self._max_length - len(text) - 1) if new else 0
            drafts.append([ord(token) for token in self._draft(text, room, floor)])
        return drafts

    def _draft(self, text: str, room: int, floor: float) -> str:
        draft, chance = "", 1.0
        while len(draft) < room:
            so_far = text + draft
            copied, matched = _copy(so_far)
            known = (self._phrases.get(so_far[-size:]) for size in _CONTEXTS)
            guesses = [*filter(None, known), (copied, self._copy_trust[matched])]
            token, trust = max(guesses, key=lambda guess: guess[1])
            chance *= trust
            if chance < floor:
                break
            draft += token
        return draft

    def _learn(self, before: str, token: str) -> None:
        copied, matched = _copy(before)
        if matched:
            self._copy_trust[matched] += 0.02 * ((copied == token) - self._copy_trust[matched])
        if len(self._phrases) > _MAX_PHRASES:  # What is common comes back within a few replies.
            self._phrases.clear()
        for context in {before[-size:] for size in _CONTEXTS}:
            guess, trust = self._phrases.get(context, ("", 0.0))
            trust += _LEARNING_RATE * ((guess == token) - trust)
            if guess != token and trust < _NEW_TRUST / 2:
                guess, trust = token, trust if guess else _NEW_TRUST
            self._phrases[context] = guess, trust


def _copy(text: str) -> tuple[str, int]:
    """What followed the text's ending when it last stood earlier, and that ending's length."""
    for length in range(_LONGEST_MATCH, 0, -1):
        at = text.rfind(text[-length:], 0, -1)
        if at >= 0:
            return text[at + length], length
    return "", 0
