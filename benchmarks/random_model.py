"""Makes a model with random weights, for timing on a machine that cannot download one."""

from importlib.resources import files
from pathlib import Path

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from reactune_serve.model.loading import best_device, best_dtype

SIZES = {
    "qwen3-4b": {
        "vocab_size": 151936,
        "hidden_size": 2560,
        "intermediate_size": 9728,
        "num_hidden_layers": 36,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
    },
    "qwen3-8b": {
        "vocab_size": 151936,
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "num_hidden_layers": 36,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "tie_word_embeddings": False,
    },
    # To try the script itself.
    "toy": {
        "vocab_size": 4096,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
    },
}


def save_random_model(size: str, texts: list[str], folder: Path) -> str:
    """Save a model with a tokenizer trained on `texts` and Qwen2.5's template. Return its path."""
    core = ByteLevelBPETokenizer()
    special = ["<|im_end|>", "<|im_start|>"]
    core.train_from_iterator(texts, 4096, special_tokens=special, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core._tokenizer, eos_token=special[0])
    tokenizer.chat_template = (files("trl") / "chat_templates" / "qwen2_5.jinja").read_text("utf-8")
    tokenizer.save_pretrained(folder)
    config = Qwen3Config(**{"tie_word_embeddings": True} | SIZES[size], eos_token_id=0)
    with torch.device(best_device()):
        model = AutoModelForCausalLM.from_config(config, dtype=best_dtype(best_device()))
    model.save_pretrained(folder)
    return str(folder)
