"""Runs many sequences through a transformers model as one flat batch, each with its own cache.

Queries, keys and values have the shape (1, heads, tokens, width of a head).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from reactune_serve.base.errors import InputError
from reactune_serve.model.loading import (
    attention_limit,
    best_device,
    best_dtype,
    load_text_model,
)

_ATTENTION_NAME = "reactune_flat"
_TOKENS_SCORED_AT_ONCE = 256
_TYPICAL_ROWS = 16
"""The batch size for which oneDNN lays out the weights of a linear layer."""


class KeyValues:
    """Caches the keys and values of one sequence, for every layer and up to `capacity` tokens."""

    def __init__(self, capacity: int) -> None:
        self.tokens: list[int] = []
        self._capacity = capacity
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def copy_prefix(self, source: "KeyValues", length: int) -> None:
        """Fill this empty cache with the first `length` tokens of `source`."""
        for layer, (keys, values) in source._layers.items():
            self.extend(layer, keys[:, :, :length], values[:, :, :length])
        self.tokens = source.tokens[:length]

    def extend(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Store new keys and values after those of `tokens`, and return all that the layer has.

        The caller adds to `tokens` once every layer has been extended.
        """
        if layer not in self._layers:
            self._layers[layer] = self._allocate_like(keys), self._allocate_like(values)
        start = len(self.tokens)
        end = start + keys.shape[2]
        all_keys, all_values = self._layers[layer]
        all_keys[:, :, start:end] = keys
        all_values[:, :, start:end] = values
        return all_keys[:, :, :end], all_values[:, :, :end]

    def size_bytes(self) -> int:
        """Return the memory that the cache has allocated, whether it is in use or not."""
        return sum(keys.nbytes + values.nbytes for keys, values in self._layers.values())

    def _allocate_like(self, tensor: Tensor) -> Tensor:
        _, heads, _, width = tensor.shape
        return tensor.new_empty(1, heads, self._capacity, width)


@dataclass(frozen=True)
class Chunk:
    """Holds the next tokens of one sequence, and the cache of the tokens before them."""

    cache: KeyValues
    tokens: list[int]


def load_model(weights: str, adapter: str | None) -> Any:
    """Load a model for `next_logits`, with the adapter merged in if there is one."""
    AttentionInterface.register(_ATTENTION_NAME, _attend)
    device = best_device()
    model = load_text_model(weights, dtype=best_dtype(device))
    _, reason = attention_limit(model.config)
    if not reason and not getattr(model, "_supports_attention_backend", False):
        reason = "its attention cannot be replaced"
    if reason:
        raise InputError(
            f"The embedded engine cannot serve {weights}: {reason}. Serve it with vLLM."
        )
    if adapter:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, adapter).merge_and_unload()
    model.set_attn_implementation(_ATTENTION_NAME)
    if device == "cpu" and torch.backends.mkldnn.is_available():
        _pack_linear_layers(model)
    return model.to(device).eval()


def next_logits(model: Any, chunks: Sequence[Chunk], *, every_token: bool = False) -> Tensor:
    """Extend each cache by its chunk, and return the logits after each chunk's last token.

    With `every_token`, return the logits after every token instead.
    """
    tokens: list[int] = []
    positions: list[int] = []
    last_indices: list[int] = []
    for chunk in chunks:
        start = len(chunk.cache.tokens)
        tokens += chunk.tokens
        positions += range(start, start + len(chunk.tokens))
        last_indices.append(len(tokens) - 1)
    logits_to_keep: Tensor | int = 0  # To transformers, 0 means all.
    if not every_token:
        logits_to_keep = torch.tensor(last_indices, device=model.device)
    output = model(
        input_ids=torch.tensor([tokens], device=model.device),
        position_ids=torch.tensor([positions], device=model.device),
        logits_to_keep=logits_to_keep,
        use_cache=False,
        chunks=chunks,
    )
    for chunk in chunks:
        chunk.cache.tokens += chunk.tokens
    logits: Tensor = output.logits[0].float()
    return logits


def prompt_logprobs(model: Any, tokens: list[int]) -> list[float]:
    """Return the log-probability of each token after the first."""
    cache = KeyValues(len(tokens))
    logprobs: list[float] = []
    for start in range(0, len(tokens) - 1, _TOKENS_SCORED_AT_ONCE):
        window = tokens[start : start + _TOKENS_SCORED_AT_ONCE + 1]
        logits = next_logits(model, [Chunk(cache, window[:-1])], every_token=True)
        next_tokens = torch.tensor(window[1:], device=logits.device)
        logprobs += logits.log_softmax(-1).gather(1, next_tokens[:, None])[:, 0].tolist()
    return logprobs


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
    """Let each chunk attend to its own cache. transformers calls this in every layer."""
    sizes = [len(chunk.tokens) for chunk in chunks]
    parts = (tensor.split(sizes, dim=2) for tensor in (query, key, value))
    outputs = []
    for chunk, queries, new_keys, new_values in zip(chunks, *parts, strict=True):
        keys, values = chunk.cache.extend(module.layer_idx, new_keys, new_values)
        if len(chunk.tokens) == 1:
            outputs.append(_attend_one_token(queries, keys, values, scaling, sliding_window))
        else:
            outputs.append(_attend_many_tokens(queries, keys, values, scaling, sliding_window))
    return torch.cat(outputs, dim=2).transpose(1, 2), None


def _attend_one_token(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None
) -> Tensor:
    _, heads, _, width = queries.shape
    if window:
        keys = keys[:, :, -window:]
        values = values[:, :, -window:]
    # Query heads that share a key head are passed as its queries, so that keys are read once.
    grouped = queries.reshape(1, keys.shape[1], -1, width)
    output = scaled_dot_product_attention(grouped, keys, values, scale=scale)
    return output.reshape(1, heads, 1, -1)


def _attend_many_tokens(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None
) -> Tensor:
    key_positions = torch.arange(keys.shape[2], device=keys.device)
    query_positions = key_positions[-queries.shape[2] :]
    distances = query_positions[:, None] - key_positions
    mask = (distances >= 0) & (distances < (window or len(key_positions)))
    return scaled_dot_product_attention(queries, keys, values, mask, scale=scale, enable_gqa=True)


class _PackedLinear(torch.nn.Module):
    """A linear layer for CPUs, whose weights are put into oneDNN's layout once.

    With few rows, as in decoding, a plain matrix product spends its time repacking the weights.
    """

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        self._bias = linear.bias

    def forward(self, rows: Tensor) -> Tensor:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(
            rows, self._weight, self._bias, "none", [], ""
        )
        return product


def _pack_linear_layers(model: torch.nn.Module) -> None:
    """Replace the layers one by one. A list of them would keep all the weights in memory twice."""
    names = [name for name, layer in model.named_modules() if type(layer) is torch.nn.Linear]
    for name in names:
        linear = cast(torch.nn.Linear, model.get_submodule(name))
        model.set_submodule(name, _PackedLinear(linear))
