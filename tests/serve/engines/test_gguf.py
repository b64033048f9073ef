"""A converted model must compute in the real llama.cpp what it computes in transformers."""

import os
import subprocess
from contextlib import suppress

import httpx2
import pytest
import torch
from transformers import AutoTokenizer

import reactune
from llama_server import converted_and_running, needs_llamacpp, running
from reactune_serve.engines.server import claim_port
from reactune_serve.model.folder import ModelFolder
from reactune_serve.model.gguf.ollama import modelfile
from reactune_serve.model.gguf.support import ARCHITECTURES, obstacle
from reactune_serve.model.manifest import Manifest
from reactune_serve.model.templates import encode, render
from support import cli_json, refusal, wait_for
from tiny import random_model, real_template, tiny_tokenizer

OLLAMA = os.environ.get("REACTUNE_TEST_OLLAMA")
GRANITE = {"attention_multiplier": 0.1, "embedding_multiplier": 3}
GRANITE |= {"residual_multiplier": 0.5, "logits_scaling": 0.5}
DENSE_GRANITE_4 = GRANITE | {"layer_types": ["attention"] * 2, "num_local_experts": 0}
DENSE_GRANITE_4 |= {"position_embedding_type": "rope", "shared_intermediate_size": 96}
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 1000.0, "factor": 8.0}
LLAMA_3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
MODELS = [
    ("llama", {"tie_word_embeddings": True}),
    ("llama", {"rope_parameters": LLAMA_3, "vocab_size": 400}),
    ("smollm3", {"num_hidden_layers": 4}),
    ("granite", GRANITE),
    ("granitemoehybrid", DENSE_GRANITE_4),
    ("qwen2", {}),
    ("qwen3", {"head_dim": 32}),
]
CHAT = [
    {"role": "system", "content": 'Sell "fruit". {{ .System }}'},
    {"role": "user", "content": "Price of 12345 桃子?\n\n  It's  3.50"},
    {"role": "assistant", "content": "9"},
    {"role": "user", "content": "Why?"},
]


def test_every_architecture_is_compared():
    assert {kind for kind, _ in MODELS} == ARCHITECTURES.keys()


def assert_same_log_probabilities(model, gguf_type, tolerance):
    for parameter in model.parameters():
        if parameter.ndim == 1:  # Norms start at one and biases at zero, which would hide a swap.
            parameter.data += torch.randn_like(parameter) / 4
    prompt = list(range(5, 250, 4))
    with torch.inference_mode():
        expected = model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)
    tokenizer = tiny_tokenizer(real_template("smollm2"))
    with converted_and_running(model, tokenizer, gguf_type) as post:
        reply = post("/completion", prompt=prompt, n_predict=1, n_probs=40, logit_bias=[[70, 99]])
    served = {e["id"]: e["logprob"] for e in reply["completion_probabilities"][0]["top_logprobs"]}
    wanted = expected[list(served)].tolist()
    assert list(served.values()) == pytest.approx(wanted, abs=tolerance)


@needs_llamacpp
@pytest.mark.parametrize(("kind", "options"), MODELS)
def test_llama_cpp_gives_the_same_log_probabilities(kind, options):
    assert_same_log_probabilities(random_model(kind, **options), "f32", 0.02)


@needs_llamacpp
@pytest.mark.parametrize(("gguf_type", "tolerance"), [("f16", 0.02), ("bf16", 0.1)])
def test_sixteen_bits_give_nearly_the_same_log_probabilities(gguf_type, tolerance):
    assert_same_log_probabilities(random_model(), gguf_type, tolerance)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "gemma3_text"}, "its architecture is gemma3_text"),
        ({"model_type": "granitemoehybrid", "layer_types": ["mamba"]}, "mamba layers"),
        ({"model_type": "granitemoehybrid", "num_local_experts": 8}, "experts"),
        ({"model_type": "granitemoehybrid", "position_embedding_type": "nope"}, "rotary"),
        ({"model_type": "qwen3", "rope_scaling": {"type": "yarn"}}, "yarn"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "sliding"),
        ({"model_type": "smollm3", "no_rope_layers": [1, 0, 1, 0]}, "rotary"),
        ({"model_type": "llama", "quantization_config": {"bits": 4}}, "quantised"),
        ({"model_type": "llama"}, "tokenizer"),
    ],
)
def test_what_would_compute_something_else_is_refused(config, cause):
    sentencepiece = {"model": {"type": "BPE"}, "pre_tokenizer": {"type": "Metaspace"}}
    assert cause in obstacle(config, sentencepiece)


def save_student(folder, model, tokenizer):
    model.save_pretrained(folder / "merged")
    tokenizer.save_pretrained(folder / "merged")
    (folder / "chat_template.jinja").write_text(tokenizer.chat_template, encoding="utf-8")
    manifest = Manifest(base_model="base", weights_hash="ab" * 32, rank=8)
    (folder / "reactune.json").write_text(manifest.model_dump_json())
    return ModelFolder.open(folder)


@pytest.fixture(scope="module")
def student(tmp_path_factory, smollm):
    """A tiny model with SmolLM2's real tokenizer."""
    tokenizer = AutoTokenizer.from_pretrained(smollm)
    model = random_model(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id)
    return save_student(tmp_path_factory.mktemp("学生 one"), model, tokenizer), tokenizer


@needs_llamacpp
def test_the_file_holds_the_tokenizer_and_the_template(student, tmp_path):
    folder, tokenizer = student
    file = tmp_path / "my 学生.gguf"
    result = cli_json("convert", folder.path, "--to", "gguf", "-o", file)
    assert (result["file"], result["bytes"]) == (str(file), file.stat().st_size)
    weights = (folder.path / "merged" / "model.safetensors").stat().st_size
    assert result["bytes"] < 0.4 * weights
    with running(file) as post:
        prompt = post("/apply-template", messages=CHAT)["prompt"]
        tokens = post("/tokenize", content=prompt, add_special=True)["tokens"]
    assert tokens == encode(tokenizer, render(tokenizer, CHAT, None, generation=True))


def test_bad_requests_to_convert(tmp_path):
    tokenizer = tiny_tokenizer(real_template("smollm2"))
    folder = save_student(tmp_path / "model", random_model("gemma2"), tokenizer)
    (file := tmp_path / "old.gguf").write_text("kept")
    with pytest.raises(reactune.InputError, match="its architecture is gemma2"):
        reactune.convert(folder.path, file)
    assert (file.read_text(), {path.name for path in tmp_path.iterdir()}) == (
        "kept",
        {"model", "old.gguf"},
    )
    assert "--to gguf" in refusal("convert", folder.path, "--to", "onnx", "-o", file)
    assert "student.gguf" in refusal("convert", folder.path, "-o", tmp_path)
    assert "no model folder" in refusal("convert", tmp_path, "-o", file)


def test_a_templates_text_stays_text_in_a_modelfile():
    template = '{% for m in messages %}"""\\{{ "{{ .X }}" }}{{ m.content }}{% endfor %}'
    written = modelfile("m.gguf", tiny_tokenizer(template + '"""\\{{ "{{ .X }}" }}'), 4096)
    assert written.count('"""') == 2
    assert r'{{ "\x22\x22\x22\x5c{{ .X }}" }}' in written
    assert "TEMPLATE" not in modelfile("m.gguf", tiny_tokenizer(template), 4096)


@pytest.mark.skipif(not OLLAMA, reason="REACTUNE_TEST_OLLAMA is not set")
def test_ollama_sends_the_prompts_of_training(student, tmp_path):
    folder, tokenizer = student
    result = reactune.convert(folder.path, tmp_path / "my student.gguf")
    address = f"127.0.0.1:{claim_port('127.0.0.1', 0)}"
    env = os.environ | {"OLLAMA_HOST": address, "HOME": str(tmp_path), "OLLAMA_NO_CLOUD": "1"}
    http = httpx2.Client(base_url=f"http://{address}", trust_env=False, timeout=120)

    def is_ready():
        with suppress(httpx2.TransportError):
            return http.get("/").is_success

    with http, subprocess.Popen([OLLAMA, "serve"], env=env) as server:
        try:
            wait_for(is_ready)
            subprocess.run([OLLAMA, "create", "s", "-f", result["modelfile"]], env=env, check=True)
            for chat in (CHAT, CHAT[1:]):
                body = {"model": "s", "messages": chat, "stream": False}
                shown = http.post("/api/chat", json=body | {"_debug_render_only": True}).json()
                prompt = render(tokenizer, chat, None, generation=True)
                assert shown["_debug_info"]["rendered_template"] == prompt
                reply = http.post("/api/chat", json=body | {"options": {"num_predict": 2}})
                assert reply.json()["prompt_eval_count"] == len(encode(tokenizer, prompt))
        finally:
            server.terminate()
