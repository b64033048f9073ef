"""The time and memory of training, from the model's shape and this machine's speed."""

import time
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from reactune.workflows.estimate.ranges import spanning
from reactune_serve.base.json_values import Json
from reactune_serve.model.loading import load, quiet
from reactune_train.lora import placement
from reactune_train.settings import TrainSettings

_SHARE_OF_PEAK = (1.2, 0.5, 0.2)
"""Of the matrix-multiply rate, which is itself measured too low on some processors."""
_LIBRARIES_BYTES, _TARGET_SHARE = 0.8e9, 0.4


def predict_training(settings: TrainSettings, tokens: float, tokens_a_run: float) -> Json:
    quiet()
    config, (device, dtype) = load(AutoConfig, settings.model), placement(settings)
    with torch.device("meta"):
        parameters = AutoModelForCausalLM.from_config(config).num_parameters()
    # Forward and backward, with no gradient for the frozen weights.
    work = (6 if settings.gradient_checkpointing else 4) * parameters * tokens * settings.epochs
    rate = _multiply_rate(device, dtype) * settings.processes
    at_once = min(settings.pack_tokens, tokens_a_run * settings.batch_runs / settings.processes)
    memory = _memory(config.get_text_config(), parameters, max(at_once, tokens_a_run), settings)
    return {
        "device": device,
        "seconds": spanning(*(work / rate / share for share in _SHARE_OF_PEAK)),
        "memory_gb": spanning(*(memory * factor / 1e9 for factor in (0.7, 1, 1.6))),
    }


def free_memory_gb(settings: TrainSettings) -> float | None:
    """Of the GPU, if that is where it trains."""
    return torch.cuda.mem_get_info()[0] / 1e9 if placement(settings)[0] == "cuda" else None


def _memory(shape: Any, parameters: int, tokens: float, settings: TrainSettings) -> float:
    size = placement(settings)[1].itemsize
    weights = parameters * (0.6 if settings.quantize else size)
    wide = getattr(shape, "intermediate_size", None) or 4 * shape.hidden_size
    layer, layers = 10 * shape.hidden_size + 4 * wide, shape.num_hidden_layers
    kept = layer + layers * shape.hidden_size if settings.gradient_checkpointing else layer * layers
    logits = _TARGET_SHARE * shape.vocab_size * 4 * 3
    # Merging loads the base model a second time.
    return float(
        _LIBRARIES_BYTES + weights + max(tokens * (kept * size + logits), parameters * size)
    )


def _multiply_rate(device: str, dtype: torch.dtype) -> float:
    size, best = 4096 if device == "cuda" else 1024, float("inf")
    matrix = torch.ones(size, size, device=device, dtype=dtype)
    for _ in range(10):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = min(best, time.perf_counter() - started)
    return 2 * size**3 / best
