"""Loads a transformers model, and writes it as a GGUF file."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType, GGUFWriter, LlamaFileType
from torch import Tensor
from transformers import AutoModelForCausalLM

from reactune_serve.base.errors import InputError
from reactune_serve.base.progress import meter
from reactune_serve.model.gguf.support import ARCHITECTURES, obstacle_of_weights
from reactune_serve.model.gguf.tensors import head_size, named_tensors
from reactune_serve.model.gguf.vocabulary import add_vocabulary
from reactune_serve.model.loading import load

_FILE_TYPES = {
    "q8_0": LlamaFileType.MOSTLY_Q8_0,
    "bf16": LlamaFileType.MOSTLY_BF16,
    "f16": LlamaFileType.MOSTLY_F16,
    "f32": LlamaFileType.ALL_F32,
}


def write_gguf(
    path: Path,
    weights: str,
    tokenizer: Any,
    gguf_type: str,
    *,
    adapter: str | None = None,
    bytewise: bool = False,
) -> None:
    """Write the model `weights` to `path`, with the adapter merged in if there is one.

    A `bytewise` file can only be sent tokens, and its replies need `read_bytes`.
    """
    if reason := obstacle_of_weights(weights):
        raise InputError(f"Cannot convert {weights} to GGUF: {reason}. Serve it with vLLM.")
    model = _load_model(weights, adapter)
    writer = GGUFWriter(path, ARCHITECTURES[model.config.model_type].name)
    try:
        writer.add_file_type(_FILE_TYPES[gguf_type])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        tensors = dict(named_tensors(model))
        _add_sizes(writer, model, feed_forward=len(tensors["blk.0.ffn_up.weight"]))
        add_vocabulary(writer, model, tokenizer, bytewise=bytewise)
        _list_tensors(writer, tensors, gguf_type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        _write_tensors(writer, tensors, gguf_type)
    finally:
        writer.close()


def _load_model(weights: str, adapter: str | None) -> Any:
    if not adapter:
        return load(AutoModelForCausalLM, weights, dtype="auto")
    from peft import PeftModel

    # Half precision would round most of the adapter away.
    base = load(AutoModelForCausalLM, weights, dtype="float32")
    return PeftModel.from_pretrained(base, adapter).merge_and_unload()


def _list_tensors(writer: GGUFWriter, tensors: dict[str, Tensor], gguf_type: str) -> None:
    for name, tensor in tensors.items():
        stored_as = _storage_type(tensor, gguf_type)
        block_size, block_bytes = gguf.GGML_QUANT_SIZES[stored_as]
        size = tensor.numel() // block_size * block_bytes
        writer.add_tensor_info(name, tensor.shape, np.dtype("float32"), size, stored_as)


def _write_tensors(writer: GGUFWriter, tensors: dict[str, Tensor], gguf_type: str) -> None:
    """Write one tensor at a time. A server would never get back the memory that held them all."""
    with meter("convert", len(tensors)) as progress:
        for tensor in tensors.values():
            stored_as = _storage_type(tensor, gguf_type)
            data = gguf.quants.quantize(tensor.float().contiguous().numpy(), stored_as)
            writer.write_tensor_data(data)
            progress.advance()


def _storage_type(tensor: Tensor, gguf_type: str) -> GGMLQuantizationType:
    if tensor.ndim == 1:  # llama.cpp takes norms and biases only in full precision.
        return GGMLQuantizationType.F32
    wanted = GGMLQuantizationType[gguf_type.upper()]
    block_size, _ = gguf.GGML_QUANT_SIZES[wanted]
    if tensor.shape[-1] % block_size:
        return GGMLQuantizationType.F16
    return wanted


def _add_sizes(writer: GGUFWriter, model: Any, feed_forward: int) -> None:
    config = model.config
    writer.add_vocab_size(model.get_input_embeddings().weight.shape[0])
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(feed_forward)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size(model))
    writer.add_value_length(head_size(model))
    writer.add_rope_dimension_count(head_size(model))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if ARCHITECTURES[config.model_type].name == "granite":
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)
