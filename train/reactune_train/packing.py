"""Lays a batch's sequences out as a token trie, so that each shared prefix is computed once.

The trie is flattened depth first. A node's descendants then follow it without a gap, and a token
attends to another exactly when it lies in that token's subtree.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

import torch

from reactune_train.sequences import TokenSequence


@dataclass(frozen=True)
class Branch:
    """Tokens `start:end` follow one another, and `end:subtree_end` descend from all of them."""

    start: int
    end: int
    subtree_end: int


@dataclass(frozen=True)
class Collator:
    """Turns dataset rows into packs, each one forward pass of at most `budget` tokens."""

    budget: int
    share_prefixes: bool = True

    def __call__(self, rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
        sequences = [
            TokenSequence(tokens, weights)
            for row in rows
            for tokens, weights in zip(row["tokens"], row["weights"], strict=True)
        ]
        # Sorted, each sequence shares the most with the one before it.
        sequences.sort(key=lambda sequence: sequence.tokens)
        tries: list[_Trie] = []
        for sequence in sequences:
            if not (self.share_prefixes and tries and tries[-1].size_with(sequence) <= self.budget):
                tries.append(_Trie())
            tries[-1].add(sequence)
        return {
            "packs": [trie.pack() for trie in tries],
            "tokens": sum(len(sequence.tokens) for sequence in sequences),
        }


class _Trie:
    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._depths: list[int] = []
        self._cuts = {0}
        self._path: list[int] = []
        """The nodes of the sequence added last."""
        self._targets: defaultdict[tuple[int, int], float] = defaultdict(float)

    def size_with(self, sequence: TokenSequence) -> int:
        return len(self._tokens) + len(sequence.tokens) - 1 - self._shared(sequence)

    def add(self, sequence: TokenSequence) -> None:
        inputs = sequence.tokens[:-1]  # Nothing is predicted from the last token.
        shared, size = self._shared(sequence), len(self._tokens)
        if shared < len(inputs):
            if shared < len(self._path):
                self._cuts |= {size, self._path[shared]}
            self._path[shared:] = range(size, size + len(inputs) - shared)
            self._tokens += inputs[shared:]
            self._depths += range(shared, len(inputs))
        following = zip(self._path, sequence.tokens[1:], sequence.weights[1:], strict=False)
        for node, token, weight in following:
            if weight:
                self._targets[node, token] += weight

    def pack(self) -> dict[str, Any]:
        """A branching node has several next tokens, so a target is (position, token, weight)."""
        positions, tokens = torch.tensor(list(self._targets), dtype=torch.long).reshape(-1, 2).T
        return {
            "input_ids": torch.tensor([self._tokens]),
            "position_ids": torch.tensor([self._depths]),
            "branches": self._branches(),
            "target_positions": positions,
            "target_tokens": tokens,
            "target_weights": torch.tensor(list(self._targets.values())),
        }

    def _shared(self, sequence: TokenSequence) -> int:
        path = [self._tokens[node] for node in self._path]
        return len(commonprefix([path, sequence.tokens[:-1]]))  # noqa: RUF071  (not paths)

    def _branches(self) -> list[Branch]:
        starts, size = sorted(self._cuts), len(self._tokens)
        branches = []
        for i, (start, end) in enumerate(zip(starts, [*starts[1:], size], strict=True)):
            outside = (
                later for later in starts[i + 1 :] if self._depths[later] <= self._depths[start]
            )
            branches.append(Branch(start, end, next(outside, size)))
        return branches
