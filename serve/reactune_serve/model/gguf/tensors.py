"""Gives a model's weights the names and the layout that llama.cpp expects."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from reactune_serve.model.gguf.support import ARCHITECTURES, rope_type

_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
}
_NAMES_IN_LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "shared_mlp.output_linear": "ffn_down",
}
_GATE_AND_UP = "shared_mlp.input_linear"
_LAYER_PREFIX = "model.layers."


def head_size(model: Any) -> int:
    """Return the number of values in one attention head."""
    return int(model.model.layers[0].self_attn.head_dim)


def named_tensors(model: Any) -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor with its name in the file. A tied output layer is left out."""
    for name, parameter in model.named_parameters():
        module, _, kind = name.rpartition(".")
        if module in _NAMES:
            yield f"{_NAMES[module]}.{kind}", parameter.detach()
            continue
        layer, _, part = module.removeprefix(_LAYER_PREFIX).partition(".")
        for new_name, tensor in _layer_tensors(model, part, parameter.detach()):
            yield f"blk.{layer}.{new_name}.{kind}", tensor
    if rope_type(model.config.to_dict()) != "default":
        yield "rope_freqs.weight", _rope_divisors(model)


def _layer_tensors(model: Any, part: str, tensor: Tensor) -> list[tuple[str, Tensor]]:
    if part == _GATE_AND_UP:
        return list(zip(("ffn_gate", "ffn_up"), tensor.chunk(2), strict=True))
    name = _NAMES_IN_LAYER[part]
    if name in ("attn_q", "attn_k") and ARCHITECTURES[model.config.model_type].pairs_neighbours:
        halves = tensor.unflatten(0, (-1, 2, head_size(model) // 2))
        tensor = halves.transpose(1, 2).flatten(0, 2)
    return [(name, tensor)]


def _rope_divisors(model: Any) -> Tensor:
    """Return how many times slower than usual each frequency of the rotary embedding turns."""
    size = head_size(model)
    exponents = torch.arange(0, size, 2) / size
    usual = model.config.rope_parameters["rope_theta"] ** -exponents
    divisors: Tensor = usual / model.model.rotary_emb.inv_freq.float()
    return divisors
