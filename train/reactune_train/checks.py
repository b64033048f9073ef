"""Finds out whether a model can be trained, without loading its weights."""

import torch
from transformers import AutoConfig

from reactune_serve.model.loading import build_text_model, load, silence_transformers
from reactune_train.data import load_tokenizer
from reactune_train.examples import Example, Message
from reactune_train.lora import check_target_modules, choose_device_and_dtype, refuse_quantized
from reactune_train.settings import TrainSettings
from reactune_train.template import check_template


def count_parameters(model: str) -> int:
    """Return the size of a model, given as a Hugging Face name or a folder."""
    silence_transformers()
    with torch.device("meta"):
        return int(build_text_model(load(AutoConfig, model), model).num_parameters())


def check_model(settings: TrainSettings, *, native_tools: bool) -> None:
    """Raise the `InputError` that training would raise about the model or its chat template.

    `native_tools` says that the examples will have native tool calls.
    """
    silence_transformers()
    choose_device_and_dtype(settings)
    config = load(AutoConfig, settings.model)
    refuse_quantized(config, settings.model)
    with torch.device("meta"):
        check_target_modules(build_text_model(config, settings.model), settings)
    reply = Message(role="assistant", content="Yes.")
    if native_tools:
        function = {"name": "find", "arguments": "{}"}
        reply = Message(role="assistant", tool_calls=[{"id": "call00001", "function": function}])
    example = Example(messages=[Message(role="user", content="Is it there?"), reply])
    tokenizer = load_tokenizer(settings, native_tools=native_tools)
    check_template(tokenizer.tokenizer, [example])
    tokenizer.sequences(example)  # This refuses a template that ends no turn with a stop token.
