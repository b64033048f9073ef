"""Makes training in float32 faster on a CPU. The loss and the gradients stay the same."""

import ctypes
import platform
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_NEVER = -1
_USES_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() == "x86_64"
"""torch multiplies float32 with MKL, which does not use all vector instructions of AMD's CPUs."""


def keep_freed_memory() -> None:
    """Have this process keep the memory that it frees, for its next step.

    By default glibc returns each large tensor to the system, which must then clear it again.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _NEVER)


def speed_up_linear_layers(model: Any) -> None:
    """Give the adapted layers and the output layer a faster forward pass, where one is exact."""
    for layer in model.modules():
        if type(layer) is LoraLinear and _is_plain_linear(layer.base_layer):
            layer.forward = partial(_adapted_forward, layer)
    output = model.get_output_embeddings()
    if _is_plain_linear(output):
        output.forward = partial(_frozen_forward, output)


def _is_plain_linear(layer: Any) -> bool:
    if type(layer) is not torch.nn.Linear or layer.weight.requires_grad:
        return False
    return layer.weight.is_cpu and layer.weight.dtype == torch.float32


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `rows @ weight.T + bias`. It must be called where autograd is off."""
    if not _USES_ONEDNN or not rows.numel():
        return torch.nn.functional.linear(rows, weight, bias)
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return product


def _frozen_forward(layer: Any, inputs: Tensor) -> Tensor:
    output = _frozen_linear(inputs.reshape(-1, inputs.shape[-1]), layer.weight, layer.bias)
    return output.view(*inputs.shape[:-1], output.shape[-1])


def _adapted_forward(layer: Any, inputs: Tensor) -> Tensor:
    base = layer.base_layer
    down = layer.lora_A["default"].weight
    up = layer.lora_B["default"].weight
    rows = inputs.reshape(-1, inputs.shape[-1])
    output = _fused_lora(rows, base.weight, base.bias, down, up, layer.scaling["default"])
    return output.view(*inputs.shape[:-1], -1)


class _FrozenLinear(torch.autograd.Function):
    """Computes a linear layer whose weights are not trained."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return _linear(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (weight,) = ctx.saved_tensors
        return _linear(gradients[0], weight.T), None, None


class _FusedLora(torch.autograd.Function):
    """Computes a linear layer and its adapter, adding the update straight into the layer's result.

    PEFT's layer scales and adds full-width tensors, which on a CPU costs about as much as the
    adapter's own matrix products.
    """

    @staticmethod
    def forward(
        ctx: Any,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        down: Tensor,
        up: Tensor,
        scale: float,
    ) -> Tensor:
        low_rank = _linear(rows, down).mul_(scale)
        ctx.save_for_backward(rows, weight, down, up, low_rank)
        ctx.scale = scale
        return _linear(rows, weight, bias).addmm_(low_rank, up.T)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, down, up, low_rank = ctx.saved_tensors
        output_grad = gradients[0].contiguous()
        low_rank_grad = _linear(output_grad, up.T).mul_(ctx.scale)
        rows_grad = None
        if ctx.needs_input_grad[0]:
            rows_grad = _linear(output_grad, weight.T).addmm_(low_rank_grad, down)
        down_grad = _linear(low_rank_grad.T, rows.T)
        up_grad = _linear(low_rank.T, output_grad.T).T
        # The base layer's weight and bias are frozen, and the scale is a constant.
        return rows_grad, None, None, down_grad, up_grad, None


_frozen_linear: Callable[..., Tensor] = _FrozenLinear.apply
_fused_lora: Callable[..., Tensor] = _FusedLora.apply
