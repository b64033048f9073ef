"""Says which models can be converted to GGUF. This module loads no torch."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from reactune_serve.base.json_values import Json


@dataclass(frozen=True)
class Architecture:
    """Says how llama.cpp knows one family of models."""

    name: str
    pairs_neighbours: bool
    """llama.cpp rotates neighbouring rows of a head, where transformers rotates its two halves."""


ARCHITECTURES = {
    "llama": Architecture("llama", pairs_neighbours=True),
    "smollm3": Architecture("smollm3", pairs_neighbours=True),
    "granite": Architecture("granite", pairs_neighbours=True),
    # Granite 4 has this type even if it has no experts and no Mamba layers.
    "granitemoehybrid": Architecture("granite", pairs_neighbours=True),
    "qwen2": Architecture("qwen2", pairs_neighbours=False),
    "qwen3": Architecture("qwen3", pairs_neighbours=False),
}
"""The architectures by transformers' `model_type`."""

_LAYERS_WITHOUT_POSITIONS = 4
"""llama.cpp assumes that every fourth layer of SmolLM3 has no rotary embedding."""
_WORD_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_THREE_DIGITS = _WORD_PATTERN.replace("DIGITS", r"\p{N}{1,3}")
_SPLITTERS: dict[tuple[str, ...], str] = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_THREE_DIGITS, "ByteLevel"): "dbrx",
    (_WORD_PATTERN.replace("DIGITS", r"\p{N}"), "ByteLevel"): "qwen2",
}
"""llama.cpp's names for the ways to split text into words, by the steps of `tokenizer.json`."""


def splitter_name(tokenizer: Json) -> str | None:
    """Return llama.cpp's name for how a `tokenizer.json` splits text, or None if it has none."""
    if tokenizer["model"].get("type") != "BPE":
        return None
    splitter = tokenizer.get("pre_tokenizer") or {}
    steps = splitter.get("pretokenizers", [splitter])
    key = tuple(step.get("pattern", {}).get("Regex") or step.get("type") for step in steps)
    name = _SPLITTERS.get(key)
    if name == "dbrx" and tokenizer["model"].get("ignore_merges"):
        return "llama-bpe"  # It splits alike, and then looks each whole word up first.
    return name


def rope_type(config: Json) -> str:
    """Return the kind of rotary embedding that a `config.json` names."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return str(rope.get("rope_type") or rope.get("type") or "default")


def obstacle(config: Json, tokenizer: Json) -> str | None:
    """Return why a model cannot be converted, given its `config.json` and `tokenizer.json`."""
    kind = config.get("model_type")
    if kind not in ARCHITECTURES:
        return f"its architecture is {kind}, and only {', '.join(ARCHITECTURES)} are converted"
    layer_types = set(config.get("layer_types") or ()) - {"attention", "full_attention"}
    plain_rope = rope_type(config) == "default" or (kind, rope_type(config)) == ("llama", "llama3")
    positions = config.get("no_rope_layers") or ()
    usual_positions = [(n + 1) % _LAYERS_WITHOUT_POSITIONS != 0 for n in range(len(positions))]
    has_no_rope = kind == "granitemoehybrid" and config.get("position_embedding_type") != "rope"
    obstacles = {
        f"it has {', '.join(sorted(layer_types))} layers": layer_types,
        "it has sliding-window attention": config.get("use_sliding_window"),
        "it is a mixture of experts": config.get("num_local_experts"),
        "its weights are quantised already": config.get("quantization_config"),
        "its activation is not SiLU": config.get("hidden_act", "silu") != "silu",
        "its layers have biases": config.get("attention_bias") or config.get("mlp_bias"),
        f"its rotary embedding is scaled by {rope_type(config)}": not plain_rope,
        "its rotary embedding is unusual": has_no_rope or list(positions) != usual_positions,
        "its tokenizer is not a known byte-level BPE": not (tokenizer and splitter_name(tokenizer)),
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def obstacle_of_weights(weights: str) -> str | None:
    """Return why the model in a folder or on the Hub cannot be converted.

    Returns None for a model that cannot be read, because loading it gives a better message.
    """
    config = read_model_file(weights, "config.json")
    if not config:
        return None
    return obstacle(config, read_model_file(weights, "tokenizer.json"))


def read_model_file(weights: str, name: str) -> Json:
    """Return a JSON file of a model in a folder or on the Hub, or `{}` if it cannot be read."""
    try:
        path = Path(weights, name)
        if not path.parent.is_dir():
            path = _download(weights, name)
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return {}


@lru_cache
def _download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download  # Only the `serve` extra installs it.

    return Path(hf_hub_download(repository, name))
