"""Starting and stopping servers. The scripts here only fail or hang; test_contract runs vLLM."""

import os
import socket
import subprocess

import psutil
import pytest

from reactune_serve.engines import vllm
from reactune_serve.engines.lengths import choose_length
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.control_tokens import escape, unescape
from reactune_serve.model.folder import ModelFolder, Servable, combine_for_serving
from reactune_serve.model.manifest import Manifest
from support import REACTUNE, all_gone, refusal, wait_for


@pytest.fixture
def model(tmp_path, tiny_model):
    from tiny import real_template  # It imports torch, which the other tests here do not need.

    folder = tmp_path / "模型 folder"
    folder.mkdir()
    manifest = Manifest(base_model=tiny_model, weights_hash="ab" * 32, rank=48)
    (folder / "reactune.json").write_text(manifest.model_dump_json())
    (folder / "chat_template.jinja").write_text(real_template("qwen2_5"))
    (folder / "merged").symlink_to(tiny_model)
    return folder


def script(folder, body):
    path = folder / "my vllm"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return f"--set=serve.command={path}"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo 'torch.OutOfMemoryError: CUDA out of memory'; exit 1", "Lower serve.max_model_len"),
        ("echo 'vllm: error: unrecognized arguments: --x' >&2; exit 2", "Check serve.args"),
        ("echo 'ImportError: no module for custom proposer'; exit 1", "serve.drafter=ngram"),
        ("echo noise; echo 'ValueError: odd weights'; echo bye; exit 1", "ValueError: odd weights"),
        ("kill -9 $$", "It was killed, which is what Linux does when memory runs out."),
    ],
)
def test_a_failed_start_is_explained(model, body, message):
    said = refusal("serve", model, "--port=0", script(model, body), status=1)
    assert message in said
    assert "serve.log" in said


def test_a_server_that_never_gets_ready_is_ended(model):
    command = script(model, f'sleep 300 & echo $! > "{model}/pid"; wait')
    said = refusal("serve", model, "--port=0", command, "--set=serve.startup_timeout_s=2", status=1)
    assert "was not ready in 2 s" in said
    pid = int((model / "pid").read_text())
    wait_for(lambda: not psutil.pid_exists(pid) or all_gone([psutil.Process(pid)]), 10)


def test_no_worker_outlives_a_killed_parent(model):
    command = script(model, f'(trap "" TERM; touch "{model}/up"; sleep 300) & wait')
    with subprocess.Popen([*REACTUNE, "serve", model, "--port=0", command]) as process:
        wait_for((model / "up").exists)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert len(children) >= 3
    wait_for(lambda: all_gone(children), 30)


def test_bad_settings(model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Set serve.port" in refusal("serve", model, f"--port={taken.getsockname()[1]}")
    assert "is not a program" in refusal("serve", model, "--set=serve.command=./gone")
    assert "reactune train" in refusal("serve", model.parent)
    (model / "reactune.json").write_text('{"version": 2}')
    assert "Upgrade Reactune" in refusal("serve", model)


def test_vllm_arguments_follow_from_the_folder(model):
    engine = vllm.Vllm(["vllm"], ServeSettings())
    args = " ".join(engine.command(ModelFolder.open(model).tuned("adapter"), 99))
    assert "--max-lora-rank 64" in args
    assert '"method": "ngram"' in args
    assert '--lora-modules {"name": "tuned-abababababab"' in args
    assert "--generation-config vllm" in args
    assert "--tool-call-parser hermes" in args


def flag(args, name):
    return args[args.index(name) + 1]


@pytest.mark.parametrize(
    ("version", "method"), [("0.32.0+cpu", "custom_class"), ("0.34.0", "suffix"), ("1.0", "suffix")]
)
def test_the_drafter_follows_the_installed_version(tmp_path, version, method):
    script(tmp_path, f"echo INFO 1.5 s; echo {version}")
    engine = vllm.Vllm([str(tmp_path / "my vllm")], ServeSettings(drafter="phrases"))
    assert method in flag(engine.command(Servable("m", "m"), 99), "--speculative-config")


@pytest.mark.parametrize(
    ("free", "setting", "tried"),
    [
        (80_000, "null", ["0.45", "0.92"]),
        (40_000, "null", ["0.45", "0.46"]),
        (16_000, "0.3", ["0.16"]),
        ("N/A", "0.8", ["0.8"]),
    ],
)
def test_a_server_leaves_room_on_the_gpu_unless_it_needs_it(
    model, monkeypatch, free, setting, tried
):
    (model / "nvidia-smi").write_text(f"#!/bin/sh\necho '{free}, 80000'\n")
    (model / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{model}:{os.environ['PATH']}")
    command = script(model, f'echo "$@" >> "{model}/tried"; echo CUDA out of memory; exit 1')
    share = f"--set=serve.gpu_share={setting}"
    assert "Memory ran out" in refusal("serve", model, "--port=0", command, share, status=1)
    starts = (model / "tried").read_text().splitlines()
    assert [flag(line.split(), "--gpu-memory-utilization") for line in starts] == tried


def student(model, weights="ab", longest=None, trained_limit=None, context=100_000):
    manifest = Manifest(base_model="m", weights_hash=weights, rank=8, context_length=context)
    manifest.training.longest_tokens = longest
    manifest.recipe.settings["max_run_tokens"] = trained_limit
    return ModelFolder(model, manifest)


def test_the_length_follows_the_data_within_the_models_limit(model):
    short, long = student(model, "a", longest=300), student(model, "b", longest=20_000)
    defaults = [
        (short.tuned(), 4096),
        (long.tuned(), 41_024),
        (combine_for_serving([short, long], "merged"), 41_024),
        (student(model, trained_limit=8192).tuned(), 17_408),
        (student(model).tuned(), 4096),
        (student(model, longest=1900, context=2048).tuned(), 2048),
        (short.base(), 32_768),
        (long.base(), 82_048),
    ]
    assert [choose_length(served, None) for served, _ in defaults] == [n for _, n in defaults]
    assert [choose_length(long.tuned(), wanted) for wanted in (512, 10**6)] == [512, 100_000]


def test_vllm_chooses_the_length_of_a_model_whose_limit_is_unknown():
    for wanted, length in ((None, "auto"), (512, "512")):
        engine = vllm.Vllm(["vllm"], ServeSettings(max_model_len=wanted))
        assert engine.command(Servable("large", "m"), 512)[3:5] == ["--max-model-len", length]


@pytest.mark.parametrize(
    ("wanted", "fits", "tried"),
    [("null", 10_000, [41_024, 9500]), ("null", 900, [41_024]), (30_000, 10_000, [30_000])],
)
def test_only_a_default_length_is_shortened_to_fit_memory(model, wanted, fits, tried):
    (model / "reactune.json").write_text(student(model, longest=20_000).manifest.model_dump_json())
    said = f"available KV cache memory (1 GiB). the estimated maximum model length is {fits}."
    command = script(model, f'echo $4 >> "{model}/tried"; echo "{said}"; exit 1')
    length = f"--set=serve.max_model_len={wanted}"
    assert "Memory ran out" in refusal("serve", model, "--port=0", command, length, status=1)
    assert list(map(int, (model / "tried").read_text().split())) == tried


@pytest.mark.parametrize("token", ["<|im_end|>", "</s>", "[INST]", "<end_of_turn>", "<｜User｜>"])
def test_control_tokens_are_escaped_once_and_restored(token):
    escaped = escape({"text": [f"a{token}b"]})
    assert token not in escaped["text"][0]
    assert (escape(escaped), unescape(escaped)) == (escaped, {"text": [f"a{token}b"]})


def test_ordinary_markup_is_not_escaped():
    assert escape("<b>a < b | c > d</b> [1] <user_id>") == "<b>a < b | c > d</b> [1] <user_id>"


def test_a_cpu_server_that_may_be_sampled_does_not_speculate(monkeypatch):
    monkeypatch.setenv("PATH", "")
    given = (ServeSettings(), ServeSettings(speculate=4))
    assert [vllm.settings_for_sampling(settings).speculate for settings in given] == [0, 4]
