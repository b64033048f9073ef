"""A tokenizer and models small enough to train in seconds, made on the spot."""

from importlib.resources import files

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

CORPUS = [
    'Thought: Look it up. Then answer.\nAction: price\nAction Input: {"name": "fig"}',
    "Thought: Done.\nFinal Answer: Observation: Price of plum kiwi system user assistant",
]


def real_template(name):
    return (files("trl") / "chat_templates" / f"{name}.jinja").read_text("utf-8")


def tiny_tokenizer(
    template, eos="<|im_end|>", bos=None, special=("<|im_start|>",), corpus=CORPUS, size=384
):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=[token for token in (eos, bos, *special) if token],
        show_progress=False,
    )
    core.train_from_iterator(corpus, trainer)
    # The padding token is the stop token, as in many real models.
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token=eos, pad_token=eos, bos_token=bos, chat_template=template
    )


def random_model(kind="llama", **options):
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 384,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 32768,
        "initializer_range": 0.1,
        "eos_token_id": 0,
        "pad_token_id": 0,
        "bos_token_id": None,
    }
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes | options)).eval()


def save_tiny_model(folder, sharpness=1, corpus=CORPUS, size=384):
    """LoRA leaves the output layer frozen, so only a sharper model can become sure of a reply."""
    model = random_model(vocab_size=size)
    model.model.norm.weight.data *= sharpness
    model.save_pretrained(folder)
    tiny_tokenizer(real_template("smollm2"), corpus=corpus, size=size).save_pretrained(folder)
    return str(folder)
