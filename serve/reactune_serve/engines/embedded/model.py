"""Runs many sequences through a transformers model as one flat batch, each with its own cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AutoModelForCausalLM

from reactune_serve.base.errors import InputError
from reactune_serve.model.loading import attention_limit, best_device, best_dtype, load

_ATTENTION = "reactune_flat"
_SCORED_AT_ONCE = 256


class KeyValues:
    """The keys and values of one sequence's tokens, for every layer."""

    def __init__(self, capacity: int) -> None:
        self.tokens: list[int] = []
        self._capacity = capacity
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def copy_prefix(self, source: "KeyValues", length: int) -> None:
        for layer, (keys, values) in source._layers.items():
            self.extend(layer, keys[:, :, :length], values[:, :, :length])
        self.tokens = source.tokens[:length]

    def extend(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Store these after `tokens`, and return the layer's keys and values so far."""
        if layer not in self._layers:
            self._layers[layer] = self._room_for(keys), self._room_for(values)
        start = len(self.tokens)
        end = start + keys.shape[2]
        all_keys, all_values = self._layers[layer]
        all_keys[:, :, start:end], all_values[:, :, start:end] = keys, values
        return all_keys[:, :, :end], all_values[:, :, :end]

    def size(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in self._layers.values())

    def _room_for(self, like: Tensor) -> Tensor:
        return like.new_empty(1, like.shape[1], self._capacity, like.shape[3])


@dataclass(frozen=True)
class Chunk:
    """The next tokens of one sequence."""

    cache: KeyValues
    tokens: list[int]


def load_model(weights: str, adapter: str | None) -> Any:
    AttentionInterface.register(_ATTENTION, _attend)
    device = best_device()
    model = load(AutoModelForCausalLM, weights, dtype=best_dtype(device))
    reason = attention_limit(model.config)[1]
    if reason or not getattr(model, "_supports_attention_backend", False):
        raise InputError(
            f"The embedded engine cannot serve {weights}: {reason or 'its attention is its own'}. "
            "Serve it with vLLM."
        )
    if adapter:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, adapter).merge_and_unload()
    model.set_attn_implementation(_ATTENTION)
    if device == "cpu" and torch.backends.mkldnn.is_available():
        _prepack(model)
    return model.to(device).eval()


def next_logits(model: Any, chunks: Sequence[Chunk], *, every_token: bool = False) -> Tensor:
    """Extend each cache by its chunk, and return the logits after each chunk's last token."""
    tokens = [token for chunk in chunks for token in chunk.tokens]
    positions = [len(c.cache.tokens) + i for c in chunks for i in range(len(c.tokens))]
    ends = torch.tensor([len(chunk.tokens) for chunk in chunks], device=model.device).cumsum(0)
    output = model(
        input_ids=torch.tensor([tokens], device=model.device),
        position_ids=torch.tensor([positions], device=model.device),
        logits_to_keep=0 if every_token else ends - 1,
        use_cache=False,
        chunks=chunks,
    )
    for chunk in chunks:
        chunk.cache.tokens += chunk.tokens
    logits: Tensor = output.logits[0].float()
    return logits


def prompt_logprobs(model: Any, tokens: list[int]) -> list[float]:
    """The log-probability of each token after the first."""
    cache, scores = KeyValues(len(tokens)), list[float]()
    for start in range(0, len(tokens) - 1, _SCORED_AT_ONCE):
        window = tokens[start : start + _SCORED_AT_ONCE + 1]
        logits = next_logits(model, [Chunk(cache, window[:-1])], every_token=True)
        following = torch.tensor(window[1:], device=logits.device)
        scores += logits.log_softmax(-1).gather(1, following[:, None])[:, 0].tolist()
    return scores


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    chunks: Sequence[Chunk],
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    sizes = [len(chunk.tokens) for chunk in chunks]
    outputs = []
    pieces = zip(chunks, *(t.split(sizes, dim=2) for t in (query, key, value)), strict=True)
    for chunk, queries, new_keys, new_values in pieces:
        keys, values = chunk.cache.extend(module.layer_idx, new_keys, new_values)
        _, heads, count, width = queries.shape
        if count == 1:
            if sliding_window:
                keys, values = keys[:, :, -sliding_window:], values[:, :, -sliding_window:]
            # The heads that share a key head pass as its queries, so that keys are read once.
            grouped = queries.reshape(1, keys.shape[1], -1, width)
            output = scaled_dot_product_attention(grouped, keys, values, scale=scaling)
            outputs.append(output.reshape(1, heads, 1, -1))
            continue
        positions = torch.arange(keys.shape[2], device=keys.device)
        behind = positions[-count:, None] - positions
        mask = (behind >= 0) & (behind < (sliding_window or len(positions)))
        outputs.append(
            scaled_dot_product_attention(
                queries, keys, values, mask, scale=scaling, enable_gqa=True
            )
        )
    return torch.cat(outputs, dim=2).transpose(1, 2), None


class _PackedLinear(torch.nn.Module):
    """With few rows, as in decoding, a plain matrix product spends its time repacking weights."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 16)
        self._bias = linear.bias

    def forward(self, rows: Tensor) -> Tensor:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(
            rows, self._weight, self._bias, "none", [], ""
        )
        return product


def _prepack(model: torch.nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is torch.nn.Linear:
                setattr(parent, name, _PackedLinear(child))
