"""Predicts the time and memory of training, from the model's shape and this machine's speed."""

import math
import time
from typing import Any

import torch
from transformers import AutoConfig

from reactune.workflows.estimate.ranges import make_range
from reactune_serve.base.json_values import Json
from reactune_serve.model.loading import load, silence_transformers
from reactune_train.checks import count_parameters
from reactune_train.lora import choose_device_and_dtype
from reactune_train.settings import TrainSettings, count_epochs, run_token_limit

_SHARES_OF_PEAK_SPEED = (1.2, 0.5, 0.2)
"""The shares of the measured matrix speed that give the low, expected and high time.

The first is above 1, because the measurement is too low on some processors.
"""
_MEMORY_FACTORS = (0.7, 1, 1.6)
"""The factors that give the low, expected and high memory."""
_BYTES_PER_GB = 1e9
_LIBRARY_BYTES = 0.8e9
_QUANTIZED_BYTES_PER_PARAMETER = 0.6
_TARGET_TOKEN_SHARE = 0.4
"""The share of tokens that are trained on. Only those need logits."""
_FLOAT32_BYTES = 4
_LOGIT_COPIES = 3
_SPEED_TEST_REPEATS = 10


def predict_training(
    settings: TrainSettings, runs: float, tokens: float, tokens_per_run: float
) -> Json:
    """Return the `device`, and ranges for the `seconds` and `memory_gb` of a training.

    `runs` and `tokens` are the size of one epoch, and `tokens_per_run` that of its longest
    example. No weights are loaded.
    """
    silence_transformers()
    model_config = load(AutoConfig, settings.model)
    device, dtype = choose_device_and_dtype(settings)
    parameters = count_parameters(settings.model)

    # A pass costs two operations for each parameter and token. There is one forward pass and one
    # backward pass, since the frozen weights need no gradient.
    passes = 2
    if settings.gradient_checkpointing:
        passes += 1  # The forward pass is repeated.
    operations = 2 * passes * parameters * tokens * count_epochs(settings, runs)
    speed = _measure_operations_per_second(device, dtype) * settings.processes
    seconds = [operations / speed / share for share in _SHARES_OF_PEAK_SPEED]

    tokens_per_run = min(tokens_per_run, run_token_limit(settings, model_config) or math.inf)
    batch_tokens = tokens_per_run * settings.batch_runs / settings.processes
    tokens_at_once = max(min(settings.pack_tokens, batch_tokens), tokens_per_run)
    shape = model_config.get_text_config()
    memory = _predict_memory_bytes(shape, parameters, tokens_at_once, dtype.itemsize, settings)
    memory_gb = [memory * factor / _BYTES_PER_GB for factor in _MEMORY_FACTORS]
    return {"device": device, "seconds": make_range(*seconds), "memory_gb": make_range(*memory_gb)}


def free_gpu_memory_gb(settings: TrainSettings) -> float | None:
    """Return the GPU's free memory, or None if training does not run on a CUDA device."""
    device, _ = choose_device_and_dtype(settings)
    if device != "cuda":
        return None
    free_bytes, _ = torch.cuda.mem_get_info()
    return free_bytes / _BYTES_PER_GB


def _predict_memory_bytes(
    shape: Any, parameters: int, tokens: float, bytes_per_value: int, settings: TrainSettings
) -> float:
    full_weights = parameters * bytes_per_value
    weights: float = full_weights
    if settings.quantize:
        weights = parameters * _QUANTIZED_BYTES_PER_PARAMETER

    # The activations are the values that each token keeps for the backward pass.
    mlp_size = getattr(shape, "intermediate_size", None) or 4 * shape.hidden_size
    per_layer = 10 * shape.hidden_size + 4 * mlp_size
    if settings.gradient_checkpointing:  # One whole layer, and only the input of each other one.
        activations = per_layer + shape.num_hidden_layers * shape.hidden_size
    else:
        activations = per_layer * shape.num_hidden_layers
    logit_bytes = _TARGET_TOKEN_SHARE * shape.vocab_size * _FLOAT32_BYTES * _LOGIT_COPIES
    training_bytes = tokens * (activations * bytes_per_value + logit_bytes)
    # After training, merging loads the base model a second time.
    return float(_LIBRARY_BYTES + weights + max(training_bytes, full_weights))


def _measure_operations_per_second(device: str, dtype: torch.dtype) -> float:
    """Time a matrix multiplication several times, and return the speed of the fastest."""
    size = 4096 if device == "cuda" else 1024
    matrix = torch.ones(size, size, device=device, dtype=dtype)
    fastest = math.inf
    for _ in range(_SPEED_TEST_REPEATS):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()  # Reading a value waits for the device to finish.
        fastest = min(fastest, time.perf_counter() - started)
    return 2 * size**3 / fastest
