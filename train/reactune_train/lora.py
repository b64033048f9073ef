"""Puts a LoRA adapter on the base model, and merges it in afterwards."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import (
    LoraConfig,
    PeftModel,
    get_peft_model,
    load_peft_weights,
    prepare_model_for_kbit_training,
    set_peft_model_state_dict,
)
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig, set_seed

from reactune_serve.base.errors import InputError, require_extra
from reactune_serve.model.loading import best_device, best_dtype, load
from reactune_train.settings import TrainSettings


def placement(settings: TrainSettings) -> tuple[str, torch.dtype]:
    device = best_device() if settings.device == "auto" else settings.device
    if (device == "cuda" or settings.quantize) and best_device() != "cuda":
        key = "train.quantize=null" if settings.quantize else "train.device=auto"
        raise InputError(f"This recipe needs a CUDA GPU, and there is none. Set {key}.")
    return device, best_dtype(device) if settings.dtype == "auto" else getattr(
        torch, settings.dtype
    )


def load_base(settings: TrainSettings) -> Any:
    device, dtype = placement(settings)
    options: dict[str, Any] = {"dtype": dtype}
    if device == "cuda":
        options["device_map"] = {"": int(os.environ.get("LOCAL_RANK", "0"))}
    if settings.quantize:
        require_extra("qlora", "bitsandbytes")
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    config = load(AutoConfig, settings.model)
    if getattr(config, "quantization_config", None):
        raise InputError(
            f"{settings.model} is quantised, and merging into it would lose the tuning. Set "
            "train.model to the original, with train.quantize=4bit to save memory."
        )
    model = load(AutoModelForCausalLM, settings.model, **options)
    if config.architectures and type(model).__name__ not in config.architectures:
        raise InputError(
            f"vLLM serves {settings.model} as {config.architectures[0]}, whose layers have other "
            f"names than those of {type(model).__name__}, so it would ignore the adapter. "
            "Set train.model to a text-only model."
        )
    return model


def add_adapter(model: Any, settings: TrainSettings) -> Any:
    if settings.target_modules != "all-linear":
        names = [name for name, _ in model.named_modules()]
        for target in settings.target_modules:
            if not any(f".{name}".endswith(f".{target}") for name in names):
                linear = (n for n, m in model.named_modules() if isinstance(m, torch.nn.Linear))
                known = ", ".join(sorted({name.rpartition(".")[2] for name in linear}))
                raise InputError(
                    f"train.target_modules: the model has no {target}. It has {known}."
                )
    if settings.quantize:
        model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    set_seed(settings.seed)
    config = LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha,
        target_modules=settings.target_modules,
        task_type="CAUSAL_LM",
    )
    tuned = get_peft_model(model, config)
    if settings.start_from:
        set_peft_model_state_dict(tuned, load_peft_weights(str(settings.start_from / "adapter")))
    # DPO switches to a second adapter as its reference, which the fused layer would not see.
    for layer in tuned.modules() if settings.method == "sft" else ():
        base = layer.base_layer if type(layer) is LoraLinear else None
        if (
            type(base) is torch.nn.Linear
            and base.weight.is_cpu
            and base.weight.dtype == torch.float32
        ):
            layer.forward = partial(_fused_forward, layer)
    return tuned


def fresh_base(settings: TrainSettings) -> Any:
    """An unquantised copy to merge into: rounding would swallow small updates."""
    return load(AutoModelForCausalLM, settings.model, dtype=placement(settings)[1])


def merge(base: Any, adapter: Path) -> Any:
    return PeftModel.from_pretrained(base, adapter, torch_device="cpu").merge_and_unload()


def _fused_forward(layer: Any, inputs: Tensor) -> Tensor:
    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    base, rows = layer.base_layer, inputs.reshape(-1, inputs.shape[-1])
    output = _fused_lora(rows, base.weight, base.bias, down, up, layer.scaling["default"])
    return output.view(*inputs.shape[:-1], -1)


class _FusedLora(torch.autograd.Function):
    """PEFT's layer scales and adds full-width tensors, which on a CPU costs about as much as the
    adapter's own products. Here the update accumulates straight into the base layer's result."""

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
        low = (rows @ down.T).mul_(scale)
        ctx.save_for_backward(rows, weight, down, up, low)
        ctx.scale = scale
        return torch.nn.functional.linear(rows, weight, bias).addmm_(low, up.T)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, down, up, low = ctx.saved_tensors
        (gradient,) = gradients
        to_low = (gradient @ up).mul_(ctx.scale)
        to_rows = (gradient @ weight).addmm_(to_low, down) if ctx.needs_input_grad[0] else None
        return to_rows, None, None, to_low.T @ rows, (low.T @ gradient).T, None


_fused_lora: Callable[..., Tensor] = _FusedLora.apply
