"""Starting and stopping servers. The scripts here only fail or hang; test_contract runs vLLM."""

import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from reactune_serve.engines import vllm
from reactune_serve.engines.choice import choose_engine
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.control_tokens import escape, unescape
from reactune_serve.model.folder import ModelFolder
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


def test_vllm_on_the_path_is_the_default(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert choose_engine(ServeSettings()).name == "embedded"
    Path(tmp_path / "vllm").touch(0o755)
    assert choose_engine(ServeSettings()).program == ["vllm"]


def test_vllm_arguments_follow_from_the_folder(model):
    engine = vllm.Vllm(["vllm"], ServeSettings())
    args = " ".join(engine.command(ModelFolder.open(model).tuned("adapter"), 99))
    assert "--max-lora-rank 64" in args
    assert '"method": "ngram"' in args
    assert '--lora-modules {"name": "tuned-abababababab"' in args
    assert "--generation-config vllm" in args
    assert "--tool-call-parser hermes" in args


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
