"""Loading a transformers model, for the embedded engine and for training."""

from typing import Any

import torch
import transformers

from reactune_serve.base.errors import InputError


def quiet() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def best_dtype(device: str) -> torch.dtype:
    native = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def load(kind: Any, name: str, **options: Any) -> Any:
    """`kind.from_pretrained`, with a plain message when there is no such model."""
    try:
        return kind.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"Cannot load the model {name} ({reason}). Give a Hugging Face name or a folder, "
            "and log in with `hf auth login` if it is gated."
        ) from None


def attention_limit(config: Any) -> tuple[int | None, str | None]:
    """How far a model is plain causal attention: up to a length, or not at all, for a reason."""
    text = config.get_text_config()
    kinds = set(getattr(text, "layer_types", None) or ())
    if other := kinds - {"full_attention", "sliding_attention", "chunked_attention"}:
        return None, f"it has {min(other)} layers"
    if getattr(text, "attn_logit_softcapping", None):
        return None, "it caps its attention scores"
    windows = [getattr(text, key, None) for key in ("sliding_window", "attention_chunk_size")]
    return None if kinds == {"full_attention"} else min(filter(None, windows), default=None), None
