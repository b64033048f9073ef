"""Adapts TRL's `SFTTrainer` to train on packs instead of padded rows."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from trl import SFTTrainer

Batch = dict[str, Any]

_MIN_TOTAL_WEIGHT = 1e-9
"""This avoids a division by zero in a step that has no targets."""


def pack_loss(model: Any, pack: Batch) -> Tensor:
    """Return the weighted sum of the targets' losses. Logits are computed only at the targets."""
    positions, row_of_target = pack["target_positions"].unique(return_inverse=True)
    trie_inputs = {}
    # A single branch is a plain row, which a model without trie attention can also take.
    if len(pack["branches"]) > 1:
        trie_inputs["branches"] = pack["branches"]
    logits = model(
        input_ids=pack["input_ids"],
        position_ids=pack["position_ids"],
        logits_to_keep=positions,
        use_cache=False,
        **trie_inputs,
    ).logits.squeeze(0)
    if len(logits) != len(positions):  # The model ignores `logits_to_keep`.
        logits = logits[positions]
    log_probs = logits.log_softmax(-1, dtype=torch.float32)
    target_log_probs = log_probs[row_of_target, pack["target_tokens"]]
    loss: Tensor = -(target_log_probs * pack["target_weights"]).sum()
    return loss


class PackingTrainer(SFTTrainer):  # type: ignore[misc]
    """Trains on batches that are lists of packs, and accumulates the packs' gradients.

    The loss is the weighted mean over every target of the optimiser step, on all ranks.
    """

    tokens_seen = 0
    """The tokens on this rank, counted as if no prefix were shared."""
    tokens_computed = 0
    """The tokens on this rank that went through the model."""

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Tensor]:
        """Return the batches of one optimiser step, and the total weight of their targets.

        transformers passes that weight on as `num_items_in_batch`.
        """
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        packs = [pack for batch in batches for pack in batch["packs"]]
        return batches, self._total_weight(packs)

    def training_step(self, model: Any, inputs: Batch, num_items_in_batch: Tensor) -> Tensor:
        """Run the forward and backward pass of each pack, and return the sum of their losses."""
        packs = inputs["packs"]
        self.tokens_seen += inputs["tokens"]
        self.tokens_computed += sum(pack["input_ids"].numel() for pack in packs)
        losses = []
        # Ranks may have different numbers of packs, so they synchronise on the last one only.
        for pack in packs[:-1]:
            with self.accelerator.no_sync(model):
                losses.append(super().training_step(model, pack, num_items_in_batch))
        losses.append(super().training_step(model, packs[-1], num_items_in_batch))
        return torch.stack(losses).sum()

    def compute_loss(
        self,
        model: Any,
        inputs: Batch,
        return_outputs: bool = False,
        num_items_in_batch: Tensor | None = None,
    ) -> Tensor:
        """Return one pack's share of the optimiser step's loss."""
        assert num_items_in_batch is not None
        # The ranks' gradients are averaged, so each rank's share is scaled up by their number.
        ranks: int = self.accelerator.num_processes
        return pack_loss(model, inputs) * ranks / num_items_in_batch

    def prediction_step(self, model: Any, inputs: Batch, *_: Any, **__: Any) -> tuple[Any, ...]:
        """Return the mean loss of a dev batch over all ranks, and no logits or labels."""
        packs = self._prepare_inputs(inputs)["packs"]
        with torch.no_grad():
            loss = torch.stack([pack_loss(model, pack) for pack in packs]).sum()
        return self.accelerator.reduce(loss, "sum") / self._total_weight(packs), None, None

    def _total_weight(self, packs: list[Batch]) -> Tensor:
        """Sum the weights of the targets in `packs`, and in the packs of the other ranks."""
        local = torch.stack([pack["target_weights"].sum() for pack in packs]).sum()
        total: Tensor = self.accelerator.reduce(local.to(self.args.device), "sum")
        return total.clamp(min=_MIN_TOTAL_WEIGHT)
