"""Loads a transformers model, for the embedded engine and for training."""

from typing import Any

import torch
import transformers

from reactune_serve.base.errors import InputError

_MAX_REASON_LENGTH = 300
_ATTENTION_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention"}
_QUANTIZATION_MARKS = ("is_loaded_in_4bit", "is_quantized", "quantization_method", "hf_quantizer")
"""peft and the trainer read these attributes of a model that was quantised as it was loaded."""
_WINDOW_SETTINGS = ("sliding_window", "attention_chunk_size")


def silence_transformers() -> None:
    """Turn off the warnings and progress bars of transformers."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def best_device() -> str:
    """Return `cuda` if there is a GPU, and `cpu` otherwise."""
    if torch.cuda.is_available():
        return "cuda"
    return "cpu"


def best_dtype(device: str) -> torch.dtype:
    """Return bfloat16 on a GPU that has it in hardware, and float32 otherwise."""
    if device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float32


def load(kind: Any, name: str, **options: Any) -> Any:
    """Call `kind.from_pretrained`. Raises a readable `InputError` if the model does not load."""
    try:
        return kind.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        first_line = str(error).strip().partition("\n")[0]
        reason = first_line[:_MAX_REASON_LENGTH]
        raise InputError(
            f"Cannot load the model {name} ({reason}). Give a Hugging Face name or a folder, "
            "and log in with `hf auth login` if it is gated."
        ) from None


def load_text_model(name: str, **options: Any) -> Any:
    """Load a language model. Of a multimodal checkpoint, only the text model is kept."""
    config = load(transformers.AutoConfig, name)
    if not is_multimodal(config):
        return load(transformers.AutoModelForCausalLM, name, **options)
    with torch.device("meta"):
        model = build_text_model(config, name)
    whole = load(transformers.AutoModelForImageTextToText, name, **options)
    setattr(model, model.base_model_prefix, whole.get_decoder())
    model.set_output_embeddings(whole.get_output_embeddings())
    model.config = whole.get_decoder().config
    model.config.tie_word_embeddings = (
        model.get_output_embeddings().weight is model.get_input_embeddings().weight
    )
    model.generation_config = whole.generation_config
    for mark in _QUANTIZATION_MARKS:
        if hasattr(whole, mark):
            setattr(model, mark, getattr(whole, mark))
    return model


def build_text_model(config: Any, name: str) -> Any:
    """Return the text model of a config, with random weights."""
    try:
        return transformers.AutoModelForCausalLM.from_config(config.get_text_config())
    except ValueError:
        raise InputError(
            f"{name} is a {config.model_type} model, which transformers cannot run as a text "
            "model. Choose another model."
        ) from None


def is_multimodal(config: Any) -> bool:
    """Return whether a checkpoint holds more than its text model, such as a vision tower."""
    return config.get_text_config() is not config


def attention_limit(config: Any) -> tuple[int | None, str | None]:
    """Say how far a model's attention is plain causal attention, as a pair `(length, reason)`.

    `length` is set if it is plain only up to that many tokens. `reason` is set if it is never
    plain, and says why. Both are None if it is plain at any length.
    """
    text_config = config.get_text_config()
    layer_types = set(getattr(text_config, "layer_types", None) or ())
    if other_types := layer_types - _ATTENTION_LAYER_TYPES:
        return None, f"it has {min(other_types)} layers"
    if getattr(text_config, "attn_logit_softcapping", None):
        return None, "it caps its attention scores"
    if layer_types == {"full_attention"}:
        return None, None
    windows = [getattr(text_config, setting, None) for setting in _WINDOW_SETTINGS]
    return min((window for window in windows if window), default=None), None
