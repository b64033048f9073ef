"""Puts a LoRA adapter on the base model, and merges it in afterwards."""

import os
from pathlib import Path
from typing import Any

import torch
from peft import (
    LoraConfig,
    PeftModel,
    get_peft_model,
    load_peft_weights,
    set_peft_model_state_dict,
)
from transformers import AutoConfig, BitsAndBytesConfig, set_seed

from reactune_serve.base.errors import InputError, require_extra
from reactune_serve.model.loading import best_device, best_dtype, load, load_text_model
from reactune_train.cpu import speed_up_linear_layers
from reactune_train.settings import TrainSettings


def choose_device_and_dtype(settings: TrainSettings) -> tuple[str, torch.dtype]:
    """Return the device and the dtype to train with. Fails if a GPU is needed and missing."""
    device: str = settings.device
    if device == "auto":
        device = best_device()
    needs_gpu = device == "cuda" or settings.quantize is not None
    if needs_gpu and best_device() != "cuda":
        fix = "train.quantize=null" if settings.quantize else "train.device=auto"
        raise InputError(f"This recipe needs a CUDA GPU, and there is none. Set {fix}.")
    if settings.dtype == "auto":
        return device, best_dtype(device)
    return device, getattr(torch, settings.dtype)


def load_base(settings: TrainSettings) -> Any:
    """Load the base model for training. Of a multimodal one, only the text model is trained."""
    device, dtype = choose_device_and_dtype(settings)
    options: dict[str, Any] = {"dtype": dtype}
    if device == "cuda":
        options["device_map"] = {"": int(os.environ.get("LOCAL_RANK", "0"))}
    if settings.quantize:
        require_extra("qlora", "bitsandbytes")
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    refuse_quantized(load(AutoConfig, settings.model), settings.model)
    return load_text_model(settings.model, **options)


def refuse_quantized(config: Any, name: str) -> None:
    """Refuse a checkpoint whose weights are quantised already."""
    if getattr(config, "quantization_config", None):
        raise InputError(
            f"{name} is quantised, and merging into it would lose the tuning. Set "
            "train.model to the original, with train.quantize=4bit to save memory."
        )


def add_adapter(model: Any, settings: TrainSettings) -> Any:
    """Return `model` with an adapter: a new one, or the one in `settings.start_from`."""
    # peft's `prepare_model_for_kbit_training` is not used: it would turn activations into float32.
    check_target_modules(model, settings)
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
    # DPO switches to a second adapter as its reference, which a fused layer would ignore.
    if settings.method == "sft":
        speed_up_linear_layers(tuned)
    return tuned


def load_unquantized_base(settings: TrainSettings) -> Any:
    """Load a new copy of the base model to merge into. Quantising would round updates away."""
    _, dtype = choose_device_and_dtype(settings)
    return load_text_model(settings.model, dtype=dtype)


def merge_adapter(base: Any, adapter: Path) -> Any:
    """Add a saved adapter into the weights of `base`, in place, and return the plain model."""
    return PeftModel.from_pretrained(base, adapter, torch_device="cpu").merge_and_unload()


def check_target_modules(model: Any, settings: TrainSettings) -> None:
    """Refuse a target that names no module. A target matches the last parts of a dotted name."""
    if settings.target_modules == "all-linear":
        return
    modules = dict(model.named_modules())
    for target in settings.target_modules:
        if any(name == target or name.endswith(f".{target}") for name in modules):
            continue
        linear = [name for name, module in modules.items() if isinstance(module, torch.nn.Linear)]
        choices = ", ".join(sorted({name.rpartition(".")[2] for name in linear}))
        raise InputError(f"train.target_modules: the model has no {target}. It has {choices}.")
