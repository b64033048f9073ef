"""Gives a model attention over a flattened trie, and computes that on a CPU with no mask.

Queries, keys and values have the shape (batch, heads, tokens, width of a head).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.exc import TorchDynamoException
from transformers import AttentionInterface

from reactune_serve.base.progress import note
from reactune_serve.model.loading import attention_limit
from reactune_train.masked_attention import attend_in_blocks, attend_with_mask
from reactune_train.packing import Branch, Collator

_ATTENTION_NAME = "reactune_trie"

# The probe is two sequences that fork. The last positions of their pack belong to the second only.
_PROBE_SEQUENCES = [[5, 6, 7, 8, 9, 10, 11, 12], [5, 6, 7, 13, 14, 15, 16, 17]]
_PROBE_POSITIONS = slice(-4, None)
_PROBE_BUDGET = 64
_FLOAT32_TOLERANCE = 1e-4
_HALF_PRECISION_TOLERANCE = 5e-2


def enable_sharing(model: Any, max_sequence_tokens: int) -> str | None:
    """Switch `model` to trie attention, and return None.

    If that would change the model's results, leave it as it is and return the reason.
    """
    window, reason = attention_limit(model.config)
    if reason:
        return reason
    if window and max_sequence_tokens > window:
        return f"its attention window of {window} tokens is shorter than the longest run"
    if getattr(model.config.get_text_config(), "attention_dropout", 0):
        return "it uses attention dropout"
    if not getattr(model, "_supports_attention_backend", False):
        return "its attention cannot be replaced"
    # The config cannot show every way in which tokens mix, so the model is also tested.
    original_attention = model.config._attn_implementation
    expected = _probe_as_plain_row(model)
    if _are_close(_switch_and_probe(model), expected):
        return None
    model.set_attn_implementation(original_attention)
    return "a packed probe gave other logits than a separate row"


def _switch_and_probe(model: Any) -> Tensor:
    """Switch to the fastest trie attention that runs on the model's device, and probe it."""
    kernel = attend_by_keys if model.device.type == "cpu" else attend_in_blocks
    AttentionInterface.register(_ATTENTION_NAME, partial(_attend, kernel))
    model.set_attn_implementation(_ATTENTION_NAME)
    try:
        return _probe_as_pack(model)
    except TorchDynamoException as error:  # Compiling needs Triton and a C compiler.
        note(f"train: FlexAttention does not compile ({type(error).__name__}), so this is slower.")
        AttentionInterface.register(_ATTENTION_NAME, partial(_attend, attend_with_mask))
        return _probe_as_pack(model)


def _probe_as_plain_row(model: Any) -> Tensor:
    input_ids = torch.tensor([_PROBE_SEQUENCES[1][:-1]], device=model.device)
    with torch.no_grad():
        logits: Tensor = model(input_ids=input_ids).logits
    return logits[0, _PROBE_POSITIONS]


def _probe_as_pack(model: Any) -> Tensor:
    weights = [[1.0] * len(tokens) for tokens in _PROBE_SEQUENCES]
    batch = Collator(_PROBE_BUDGET)([{"tokens": _PROBE_SEQUENCES, "weights": weights}])
    (pack,) = batch["packs"]
    inputs = {key: pack[key].to(model.device) for key in ("input_ids", "position_ids")}
    with torch.no_grad():
        logits: Tensor = model(**inputs, branches=pack["branches"], use_cache=False).logits
    return logits[0, _PROBE_POSITIONS]


def _are_close(actual: Tensor, expected: Tensor) -> bool:
    tolerance = _HALF_PRECISION_TOLERANCE
    if expected.dtype == torch.float32:
        tolerance = _FLOAT32_TOLERANCE
    return bool((actual - expected).float().norm() <= tolerance * expected.float().norm())


def _attend(
    kernel: Callable[..., Tensor],
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    scaling: float | None = None,
    branches: Sequence[Branch] | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Compute one layer's attention. transformers calls this in place of its own function."""
    queries_per_key_head = query.shape[1] // key.shape[1]
    if queries_per_key_head > 1:
        key = key.repeat_interleave(queries_per_key_head, dim=1)
        value = value.repeat_interleave(queries_per_key_head, dim=1)
    if not branches:  # The input is a plain row.
        length = query.shape[2]
        branches = [Branch(0, length, length)]
    if key.shape != value.shape:  # Keys and values differ in width.
        kernel = attend_with_mask
    return kernel(query, key, value, branches, scaling).transpose(1, 2), None


def attend_by_keys(
    query: Tensor, key: Tensor, value: Tensor, branches: Sequence[Branch], scale: float | None
) -> Tensor:
    """Compute attention on a CPU: each branch's keys meet the queries of its whole subtree.

    Both are slices of the pack, so nothing is copied.
    """
    attend: Callable[..., Tensor] = _AttentionByKeys.apply
    return attend(query, key, value, branches, scale)


class _AttentionByKeys(torch.autograd.Function):
    """Calls torch's CPU flash attention once for each branch, and joins the results.

    The kernel aligns its causal mask at the top left. With more queries than keys, it is therefore
    causal within the branch, and lets the branch's descendants see all of it.

    Each call gives one part of a query's softmax, and the parts are joined through their
    log-sum-exps. Given the joined output and log-sum-exp, the kernel's backward pass yields each
    part's exact gradient.
    """

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        branches: Sequence[Branch],
        scale: float | None,
    ) -> Tensor:
        batch, heads, length, width = query.shape
        output = query.new_zeros(batch, length, heads, width).transpose(1, 2)
        logsumexp = query.new_full((batch, heads, length), -torch.inf, dtype=torch.float32)
        for branch in branches:
            own = slice(branch.start, branch.end)
            subtree = slice(branch.start, branch.subtree_end)
            part, part_logsumexp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                query[:, :, subtree],
                key[:, :, own],
                value[:, :, own],
                dropout_p=0.0,
                is_causal=True,
                scale=scale,
            )
            joined_logsumexp = torch.logaddexp(logsumexp[:, :, subtree], part_logsumexp)
            part_share = (part_logsumexp - joined_logsumexp).exp().unsqueeze(-1).to(part.dtype)
            output[:, :, subtree].lerp_(part, part_share)
            logsumexp[:, :, subtree] = joined_logsumexp
        ctx.save_for_backward(query, key, value, output, logsumexp)
        ctx.branches = branches
        ctx.scale = scale
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        query, key, value, output, logsumexp = ctx.saved_tensors
        (output_grad,) = gradients
        query_grad = torch.zeros_like(query)
        key_grad = torch.zeros_like(key)
        value_grad = torch.zeros_like(value)
        for branch in ctx.branches:
            own = slice(branch.start, branch.end)
            subtree = slice(branch.start, branch.subtree_end)
            part_grads = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
                output_grad[:, :, subtree],
                query[:, :, subtree],
                key[:, :, own],
                value[:, :, own],
                output[:, :, subtree],
                logsumexp[:, :, subtree],
                dropout_p=0.0,
                is_causal=True,
                scale=ctx.scale,
            )
            # A query takes part in the call of each ancestor, but a key in one call only.
            query_grad[:, :, subtree] += part_grads[0]
            key_grad[:, :, own] = part_grads[1]
            value_grad[:, :, own] = part_grads[2]
        return query_grad, key_grad, value_grad, None, None
