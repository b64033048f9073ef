"""Computes attention over a flattened trie in one call, so that a GPU does no work for a branch.

A token attends to another exactly when it lies in that token's subtree. FlexAttention skips the
blocks in which no token does, and its memory does not depend on the number of branches.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from torch.nn.functional import pad, scaled_dot_product_attention

from reactune_train.packing import Branch

_BLOCK = 128
_MAX_COMPILATIONS = 64
"""Past its limit, torch would stop compiling and build the whole matrix of scores."""


def attend_in_blocks(
    query: Tensor, key: Tensor, value: Tensor, branches: Sequence[Branch], scale: float | None
) -> Tensor:
    """Compute attention with FlexAttention. It has a backward pass only on a GPU.

    The length is padded to a power of two, so that only a few kernels are ever compiled.
    """
    length = query.shape[2]
    padded = max(_BLOCK, 1 << (length - 1).bit_length())
    inputs = [pad(part.to(value.dtype), (0, 0, 0, padded - length)) for part in (query, key, value)]
    mask = _block_mask(tuple(branches), padded, query.device)
    attend: Callable[..., Any] = flex_attention
    if query.is_cuda:
        attend = _compiled_flex_attention()
    output: Tensor = attend(*inputs, block_mask=mask, scale=scale)
    return output[:, :, :length]


def attend_with_mask(
    query: Tensor, key: Tensor, value: Tensor, branches: Sequence[Branch], scale: float | None
) -> Tensor:
    """Compute attention with a whole mask. It needs no compiler, but skips no work."""
    mask = _whole_mask(tuple(branches), query.dtype, query.device)
    return scaled_dot_product_attention(query, key, value, mask, scale=scale)


@cache
def _compiled_flex_attention() -> Callable[..., Any]:
    config = torch._dynamo.config
    config.recompile_limit = max(config.recompile_limit, _MAX_COMPILATIONS)
    return torch.compile(flex_attention, dynamic=False)


def _subtree_ends(branches: Sequence[Branch], length: int, device: torch.device) -> Tensor:
    """Return where each token's subtree ends. A token of the padding attends only to itself."""
    ends = torch.arange(1, length + 1)
    for branch in branches:
        ends[branch.start : branch.end] = branch.subtree_end
    return ends.to(device)


@lru_cache(maxsize=1)  # Every layer of a forward pass uses the same mask.
def _block_mask(branches: tuple[Branch, ...], length: int, device: torch.device) -> BlockMask:
    ends = _subtree_ends(branches, length, device)

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query < ends[key])

    return create_block_mask(sees, None, None, length, length, device=device)


@lru_cache(maxsize=1)
def _whole_mask(branches: tuple[Branch, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the mask as scores to add. A boolean one would be converted again in every layer."""
    length = branches[-1].end
    keys = torch.arange(length, device=device)
    queries = keys[:, None]
    sees = (keys <= queries) & (queries < _subtree_ends(branches, length, device))
    return torch.zeros(length, length, dtype=dtype, device=device).masked_fill_(~sees, -torch.inf)
