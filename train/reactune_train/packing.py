"""Lays a batch's sequences out as a token trie, so that each shared prefix is computed once.

The trie is flattened depth first. A node's descendants then follow it without a gap, and a token
attends to another exactly when it lies in that token's subtree. One flattened trie is a *pack*: the
input of one forward pass.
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
    """Marks a stretch of a pack that has no fork in it.

    Tokens `start:end` follow one another, and tokens `end:subtree_end` descend from all of them.
    """

    start: int
    end: int
    subtree_end: int


@dataclass(frozen=True)
class Collator:
    """Turns dataset rows into packs of at most `budget` tokens.

    A sequence that is longer than the budget is not cut: it gets a pack of its own.
    """

    budget: int
    share_prefixes: bool = True

    def __call__(self, rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
        sequences = []
        for row in rows:
            for tokens, weights in zip(row["tokens"], row["weights"], strict=True):
                sequences.append(TokenSequence(tokens, weights))
        # Once they are sorted, each sequence shares the most with the one before it.
        sequences.sort(key=lambda sequence: sequence.tokens)
        tries: list[_Trie] = []
        for sequence in sequences:
            if not tries or not self._can_join(tries[-1], sequence):
                tries.append(_Trie())
            tries[-1].add(sequence)
        return {
            "packs": [trie.to_pack() for trie in tries],
            "tokens": sum(len(sequence.tokens) for sequence in sequences),
        }

    def _can_join(self, trie: "_Trie", sequence: TokenSequence) -> bool:
        return self.share_prefixes and trie.size_with(sequence) <= self.budget


class _Trie:
    """Builds a flattened trie from sequences in sorted order. A node is an index into it."""

    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._depths: list[int] = []
        """Each node's position in its own sequence."""
        self._branch_starts = {0}
        self._last_path: list[int] = []
        """The nodes of the sequence that was added last."""
        self._target_weights: defaultdict[tuple[int, int], float] = defaultdict(float)
        """The loss weight for each node and next token. A fork has several next tokens."""

    def size_with(self, sequence: TokenSequence) -> int:
        """Return the number of nodes that the trie would have with `sequence` added."""
        inputs = _inputs_of(sequence)
        return len(self._tokens) + len(inputs) - self._shared_length(inputs)

    def add(self, sequence: TokenSequence) -> None:
        """Add the nodes that `sequence` does not share with the last one, and all its targets."""
        inputs = _inputs_of(sequence)
        shared = self._shared_length(inputs)
        if shared < len(inputs):
            first_new_node = len(self._tokens)
            if shared < len(self._last_path):  # The two sequences fork here.
                self._branch_starts |= {first_new_node, self._last_path[shared]}
            self._tokens += inputs[shared:]
            self._depths += range(shared, len(inputs))
            self._last_path[shared:] = range(first_new_node, len(self._tokens))
        targets = zip(self._last_path, sequence.tokens[1:], sequence.weights[1:], strict=False)
        for node, next_token, weight in targets:
            if weight:
                self._target_weights[node, next_token] += weight

    def to_pack(self) -> dict[str, Any]:
        """Return the model's inputs, and the position, token and weight of each target."""
        targets = torch.tensor(list(self._target_weights), dtype=torch.long)
        positions, tokens = targets.reshape(-1, 2).T  # The reshape is for a pack without targets.
        return {
            "input_ids": torch.tensor([self._tokens]),
            "position_ids": torch.tensor([self._depths]),
            "branches": self._branches(),
            "target_positions": positions,
            "target_tokens": tokens,
            "target_weights": torch.tensor(list(self._target_weights.values())),
        }

    def _shared_length(self, inputs: list[int]) -> int:
        last_inputs = [self._tokens[node] for node in self._last_path]
        return len(commonprefix([last_inputs, inputs]))  # noqa: RUF071  (tokens, not paths)

    def _branches(self) -> list[Branch]:
        starts = sorted(self._branch_starts)
        ends = [*starts[1:], len(self._tokens)]
        branches = []
        for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
            branches.append(Branch(start, end, self._subtree_end(start, starts[index + 1 :])))
        return branches

    def _subtree_end(self, start: int, later_starts: list[int]) -> int:
        """Return where the subtree of `start` ends: at the next branch that is not deeper."""
        for later_start in later_starts:
            if self._depths[later_start] <= self._depths[start]:
                return later_start
        return len(self._tokens)


def _inputs_of(sequence: TokenSequence) -> list[int]:
    return sequence.tokens[:-1]  # Nothing is predicted from the last token.
