"""Which checkpoints and templates can be trained, and that the others are refused before paying."""

import json
import os
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

import reactune
from reactune import InputError
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.engines.vllm import Vllm
from reactune_serve.model.folder import ModelFolder
from reactune_serve.model.loading import load_text_model
from reactune_train.checks import check_model
from reactune_train.data import load_tokenizer
from reactune_train.fit import fit
from reactune_train.job import Job
from reactune_train.probes import log_probabilities
from reactune_train.settings import TrainSettings
from support import fruit_run, refusal, write_runs
from tiny import random_model, real_template, tiny_tokenizer

VISION = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
LAYERS = VISION | {"num_hidden_layers": 1}
MULTIMODAL = {
    "gemma3": ("gemma3_text", {}, LAYERS | {"image_size": 32, "patch_size": 2}),
    "gemma4": (
        "gemma4_text",
        {"vocab_size_per_layer_input": 384, "hidden_size_per_layer_input": 8},
        LAYERS | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8},
    ),
    "qwen3_5": (
        "qwen3_5_text",
        {"layer_types": ["linear_attention", "full_attention"]},
        {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2},
    ),
    "mistral3": ("ministral3", {}, LAYERS | {"head_dim": 8}),
}


@pytest.mark.parametrize("kind", MULTIMODAL)
def test_the_text_model_of_a_multimodal_checkpoint_is_trained_and_saved(kind, tmp_path):
    text_kind, options, vision = MULTIMODAL[kind]
    text_model = random_model(text_kind, **options)
    config = AutoConfig.for_model(
        kind, text_config=text_model.config.to_dict(), vision_config=vision
    )
    whole = AutoModelForImageTextToText.from_config(config).eval()
    base = tmp_path / "base"
    whole.save_pretrained(base)
    tiny_tokenizer(real_template("smollm2")).save_pretrained(base)
    tokens = torch.tensor([[5, 6, 7, 8]])
    with torch.no_grad():
        torch.testing.assert_close(
            load_text_model(str(base))(input_ids=tokens).logits, whole(input_ids=tokens).logits
        )

    reactune.format_runs(write_runs(tmp_path / "r.jsonl", [fruit_run()]), tmp_path / "c.jsonl")
    settings = TrainSettings(model=str(base), device="cpu")
    check_model(settings, native_tools=False)
    with mock.patch.dict(os.environ):
        fit(Job(examples=tmp_path / "c.jsonl", output=tmp_path / "model", settings=settings))
    folder = ModelFolder.open(tmp_path / "model")
    merged = folder.path / "merged"
    saved = json.loads((merged / "config.json").read_text())
    assert saved["architectures"] == [type(text_model).__name__]
    text_model.save_pretrained(tmp_path / "text")
    names = [set(load_file(path / "model.safetensors")) for path in (merged, tmp_path / "text")]
    assert names[0] - {"lm_head.weight"} == names[1] - {"lm_head.weight"}
    probe = folder.probes()[0]
    reloaded = log_probabilities(AutoModelForCausalLM.from_pretrained(merged), probe)
    assert reloaded == pytest.approx(probe.tuned, abs=1e-3)
    assert reloaded != pytest.approx(probe.base, abs=1e-3)
    engine = Vllm(["vllm"], ServeSettings())
    assert engine.refusal(folder.tuned()) is None
    assert "serve.weights=merged" in engine.refusal(folder.tuned("adapter"))


def saved(folder, template, **options):
    random_model().save_pretrained(folder)
    tiny_tokenizer(template, **options).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("family", "start", "is_own"),
    [("lfm2", "<s><|im_start|>", False), ("smollm2", "<|im", False), ("qwen3", "<|im", True)],
)
def test_a_chatml_model_takes_native_tools_with_no_setting(tmp_path, family, start, is_own):
    settings = TrainSettings(model=saved(tmp_path, real_template(family), bos="<s>"))
    check_model(settings, native_tools=True)
    tokenizer = load_tokenizer(settings, native_tools=True).tokenizer
    assert (real_template(family) in tokenizer.chat_template) == is_own
    chat = [{"role": "user", "content": "Hi"}]
    assert tokenizer.apply_chat_template(chat, tokenize=False).startswith(start)


def test_what_training_would_refuse_is_found_without_the_weights(tmp_path):
    model = saved(tmp_path, real_template("phi3_5"), eos="<|end|>")
    (tmp_path / "model.safetensors").unlink()
    check_model(TrainSettings(model=model), native_tools=False)
    with pytest.raises(InputError, match="Use the react dialect"):
        check_model(TrainSettings(model=model), native_tools=True)
    with pytest.raises(InputError, match="no qproj"):
        check_model(TrainSettings(model=model, target_modules=["qproj"]), native_tools=False)
    model = saved(tmp_path, real_template("smollm2"), eos="<|endoftext|>")
    with pytest.raises(InputError, match="would never stop"):
        check_model(TrainSettings(model=model), native_tools=False)


def test_run_refuses_a_model_before_the_teacher_is_paid(project, teacher, tmp_path):
    model = saved(tmp_path / "base", None)
    assert "instruct model" in refusal("run", "-c", project, f"--set=train.model={model}")
    assert teacher.requests == []
