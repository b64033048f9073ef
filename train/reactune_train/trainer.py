"""TRL's `SFTTrainer`, fed packs instead of padded rows."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from trl import SFTTrainer

Batch = dict[str, Any]


def pack_loss(model: Any, pack: Batch) -> Tensor:
    """The weighted sum of the targets' losses. Logits are computed only where there is one."""
    positions, rows = pack["target_positions"].unique(return_inverse=True)
    # A lone branch is a plain row, which a model without trie attention takes as it is.
    trie = {"branches": pack["branches"]} if len(pack["branches"]) > 1 else {}
    logits = model(
        input_ids=pack["input_ids"],
        position_ids=pack["position_ids"],
        logits_to_keep=positions,
        use_cache=False,
        **trie,
    ).logits.squeeze(0)
    if len(logits) != len(positions):  # The model has no `logits_to_keep`.
        logits = logits[positions]
    log_probs = logits.log_softmax(-1, dtype=torch.float32)[rows, pack["target_tokens"]]
    loss: Tensor = -(log_probs * pack["target_weights"]).sum()
    return loss


class PackingTrainer(SFTTrainer):  # type: ignore[misc]
    """A batch is a list of packs. Their gradients accumulate, and the loss is the weighted mean
    over every target of the optimiser step, on all ranks."""

    tokens_seen = 0
    """On this rank, counted as if no prefix were shared."""
    tokens_computed = 0

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Tensor]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        return batches, self._weight_of([pack for batch in batches for pack in batch["packs"]])

    def training_step(self, model: Any, inputs: Batch, num_items_in_batch: Tensor) -> Tensor:
        self.tokens_seen += inputs["tokens"]
        losses = []
        for pack in inputs["packs"]:
            self.tokens_computed += pack["input_ids"].numel()
            # Ranks may have different numbers of packs, so each joins the others once.
            last = pack is inputs["packs"][-1]
            with nullcontext() if last else self.accelerator.no_sync(model):
                losses.append(super().training_step(model, pack, num_items_in_batch))
        return torch.stack(losses).sum()

    def compute_loss(
        self,
        model: Any,
        inputs: Batch,
        return_outputs: bool = False,
        num_items_in_batch: Tensor | None = None,
    ) -> Tensor:
        assert num_items_in_batch is not None
        # The ranks' gradients are averaged, so each rank's share is scaled up by their number.
        ranks: int = self.accelerator.num_processes
        return pack_loss(model, inputs) * ranks / num_items_in_batch

    def prediction_step(self, model: Any, inputs: Batch, *_: Any, **__: Any) -> tuple[Any, ...]:
        packs = self._prepare_inputs(inputs)["packs"]
        with torch.no_grad():
            loss = torch.stack([pack_loss(model, pack) for pack in packs]).sum()
        return self.accelerator.reduce(loss, "sum") / self._weight_of(packs), None, None

    def _weight_of(self, packs: list[Batch]) -> Tensor:
        local = torch.stack([pack["target_weights"].sum() for pack in packs]).sum()
        total: Tensor = self.accelerator.reduce(local.to(self.args.device), "sum")
        return total.clamp(min=1e-9)
