"""Attention over a flattened trie. It computes no masked block and builds no mask."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from reactune_serve.model.loading import attention_limit
from reactune_train.packing import Branch, Collator

_NAME = "reactune_trie"


def enable_sharing(model: Any, longest: int) -> str | None:
    """Switch `model` to trie attention, or leave it alone and say why that would be inexact."""
    window, reason = attention_limit(model.config)
    if reason:
        return reason
    if window and longest > window:
        return f"its attention window of {window} tokens is shorter than the longest run"
    if getattr(model.config.get_text_config(), "attention_dropout", 0):
        return "it uses attention dropout"
    if not getattr(model, "_supports_attention_backend", False):
        return "its attention cannot be replaced"
    AttentionInterface.register(_NAME, _attend)
    # The config cannot show every way in which tokens mix, so the model is also tried.
    rows = [[5, 6, 7, 8, 9, 10, 11, 12], [5, 6, 7, 13, 14, 15, 16, 17]]
    (pack,) = Collator(64)([{"tokens": rows, "weights": [[1.0] * 8] * 2}])["packs"]
    original = model.config._attn_implementation
    with torch.no_grad():
        alone = model(input_ids=torch.tensor([rows[1][:-1]], device=model.device)).logits[0, -4:]
        model.set_attn_implementation(_NAME)
        inputs = {key: pack[key].to(model.device) for key in ("input_ids", "position_ids")}
        shared = model(**inputs, branches=pack["branches"], use_cache=False).logits[0, -4:]
    tolerance = 1e-4 if alone.dtype == torch.float32 else 5e-2
    if (shared - alone).float().norm() <= tolerance * alone.float().norm():
        return None
    model.set_attn_implementation(original)
    return "a packed probe gave other logits than a separate row"


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    scaling: float | None = None,
    branches: Sequence[Branch] | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    groups, size = query.shape[1] // key.shape[1], query.shape[2]
    key, value = (t.repeat_interleave(groups, dim=1) if groups > 1 else t for t in (key, value))
    kernel = by_keys if query.is_cpu and key.shape == value.shape else by_queries
    output = kernel(query, key, value, branches or [Branch(0, size, size)], scaling)
    return output.transpose(1, 2), None


def by_queries(
    query: Tensor, key: Tensor, value: Tensor, branches: Sequence[Branch], scale: float | None
) -> Tensor:
    """For GPUs: each branch's queries against its ancestors' keys and its own.

    The causal bias is symbolic, and CUDA's fused kernels never materialise it.
    """
    sizes = [branch.end - branch.start for branch in branches]
    queries, keys, values = (t.split(sizes, dim=2) for t in (query, key, value))
    outputs, lineage = [], list[int]()
    for index, branch in enumerate(branches):
        lineage = [*(i for i in lineage if branches[i].subtree_end > branch.start), index]
        seen_keys, seen_values = (torch.cat([t[i] for i in lineage], dim=2) for t in (keys, values))
        bias = causal_lower_right(sizes[index], seen_keys.shape[2])
        outputs.append(
            scaled_dot_product_attention(queries[index], seen_keys, seen_values, bias, scale=scale)
        )
    return torch.cat(outputs, dim=2)


def by_keys(
    query: Tensor, key: Tensor, value: Tensor, branches: Sequence[Branch], scale: float | None
) -> Tensor:
    """For CPUs: each branch's keys against the queries of its whole subtree, without copies."""
    attend: Callable[..., Tensor] = _ByKeys.apply
    return attend(query, key, value, branches, scale)


class _ByKeys(torch.autograd.Function):
    """The kernel aligns its causal mask at the top left, so with more queries than keys it is
    causal within a branch and full for the branch's descendants. The parts of a query's softmax
    are joined through their log-sum-exps; given the joined output and log-sum-exp, the kernel's
    backward pass yields each part's exact gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        branches: Sequence[Branch],
        scale: float | None,
    ) -> Tensor:
        batch, heads, size, width = query.shape
        output = query.new_zeros(batch, size, heads, width).transpose(1, 2)
        total = query.new_full((batch, heads, size), -torch.inf, dtype=torch.float32)
        for branch in branches:
            own, below = slice(branch.start, branch.end), slice(branch.start, branch.subtree_end)
            part, mass = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                query[:, :, below], key[:, :, own], value[:, :, own], 0.0, True, scale=scale
            )
            joined = torch.logaddexp(total[:, :, below], mass)
            output[:, :, below].lerp_(part, (mass - joined).exp().unsqueeze(-1).to(part.dtype))
            total[:, :, below] = joined
        ctx.save_for_backward(query, key, value, output, total)
        ctx.branches, ctx.scale = branches, scale
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        query, key, value, output, total = ctx.saved_tensors
        to_query, to_key, to_value = (torch.zeros_like(t) for t in (query, key, value))
        for branch in ctx.branches:
            own, below = slice(branch.start, branch.end), slice(branch.start, branch.subtree_end)
            parts = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
                gradients[0][:, :, below],
                query[:, :, below],
                key[:, :, own],
                value[:, :, own],
                output[:, :, below],
                total[:, :, below],
                0.0,
                True,
                scale=ctx.scale,
            )
            to_query[:, :, below] += parts[0]
            to_key[:, :, own], to_value[:, :, own] = parts[1:]
        return to_query, to_key, to_value, None, None
