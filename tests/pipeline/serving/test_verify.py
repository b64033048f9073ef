import json
import shutil
import signal
import subprocess
from dataclasses import replace
from random import Random

import httpx2
import psutil
import pytest

import reactune
from reactune.serving.verify import _check_weights, require_identity
from reactune_serve.engines.server import start_server
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import ModelFolder, Probe
from startup.warm_start import cold_environment
from support import REACTUNE, all_gone, cli, cli_json, fruit_run, refusal, write_runs

EMBEDDED = ServeSettings(engine="embedded", port=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny_model):
    path = tmp_path_factory.mktemp("verify")
    settings = [f"train.model={tiny_model}", "format.prompt=drop", "format.thoughts=none"]
    settings += ["train.epochs=80", "train.learning_rate=0.01", "train.checkpoint_steps=1000"]
    config = reactune.load_config(None, settings)
    reactune.format_runs(
        write_runs(path / "runs.jsonl", [fruit_run()]), path / "chat.jsonl", config
    )
    reactune.train(path / "chat.jsonl", path / "model", config)
    return ModelFolder.open(path / "model")


def failures(folder, server):
    result = cli("verify", folder.path, "--url", server.base_url, "--json")
    assert result.returncode == 1, result.stderr
    checks = json.loads(result.stdout)["checks"]
    return {name: check["detail"] for name, check in checks.items() if not check["passed"]}


def test_the_trained_model_passes(folder):
    result = cli_json("verify", folder.path, "--set", "serve.engine=embedded")
    assert list(result["checks"]) == ["prompt_tokens", "weights", "stops", "tool_call"]
    assert result["passed"]


def test_a_base_model_under_the_tuned_name_is_caught(folder, tiny_model, tmp_path):
    impostor = replace(folder.tuned(), weights=tiny_model)
    with start_server(impostor, EMBEDDED, tmp_path / "log") as server:
        found = failures(folder, server)
        assert set(found) == {"weights", "stops", "tool_call"}
        assert "It runs the base model" in found["weights"]
        with pytest.raises(reactune.ReactuneError, match="base model"):
            require_identity(folder, server.base_url)
        other = shutil.copytree(folder.path, tmp_path / "other")
        manifest = folder.manifest.model_copy(update={"weights_hash": "0" * 64})
        (other / "reactune.json").write_text(manifest.model_dump_json())
        assert "HTTP 404" in failures(ModelFolder.open(other), server)["weights"]
    assert "Cannot reach" in refusal("verify", folder.path, "--url", server.base_url)


def test_serve_binds_to_loopback_and_ends_cleanly(folder):
    command = [*REACTUNE, "serve", folder.path, "--port=0", "--json", "--set=serve.engine=embedded"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=cold_environment()) as process:
        ready = json.loads(process.stdout.readline())
        children = psutil.Process(process.pid).children(recursive=True)
        bound = {c.laddr.ip for p in children for c in p.net_connections() if c.status == "LISTEN"}
        listed = httpx2.get(ready["base_url"] + "/models", trust_env=False).json()
        process.send_signal(signal.SIGTERM)
    assert (bound, listed["data"][0]["id"]) == ({"127.0.0.1"}, ready["model"])
    assert (process.returncode, all_gone(children)) == (0, True)


def test_an_untuned_model_is_served_as_a_teacher(project, tiny_model, capsys):
    settings = ["serve.engine=embedded", "serve.port=0", "agent.max_tokens=4", "serve.args=[-x]"]
    with reactune.serve_untuned(tiny_model, reactune.load_config(project, settings)) as server:
        assert "ignores serve.args" in capsys.readouterr().err
        settings += [f"teacher.base_url={server.base_url}", "teacher.model=null"]
        counts = reactune.collect(reactune.load_config(project, settings), "runs.jsonl")
    assert (counts["failed"], counts["errors"]) == (3, 0)
    assert next(reactune.read_trajectories("runs.jsonl")).origin.name == server.model
    assert "either" in refusal("serve", "model", "--untuned", tiny_model)
    flags = ["--set=serve.engine=embedded", "--port=0"]
    assert "missing" in refusal("serve", "--untuned", "./missing", *flags, status=1)


def test_serve_refuses_a_wrong_template(folder, tmp_path):
    copy = shutil.copytree(folder.path, tmp_path / "model")
    template = copy / "chat_template.jinja"
    template.write_text("Hi" + template.read_text("utf-8"), encoding="utf-8")
    said = refusal("serve", copy, "--port", "0", "--set", "serve.engine=embedded", status=1)
    assert "differs from training's at token 1" in said


@pytest.mark.parametrize("effect", [0.1, 2])
@pytest.mark.parametrize(
    ("trained_share", "noise", "passes"),
    [(1, 0.15, True), (0, 0.15, False), (0, 0, False), (0.5, 0, False), (1, 0.6, False)],
)
def test_rounding_is_told_from_other_weights(effect, trained_share, noise, passes):
    random = Random(0)
    base = [random.uniform(-9, -5) for _ in range(192)]
    tuned = [score + random.gauss(0, effect) for score in base]
    served = [
        old + trained_share * (new - old) + random.gauss(0, noise)
        for old, new in zip(base, tuned, strict=True)
    ]
    tokens = {"prompt_tokens": [], "reply_tokens": [7] * len(base)}
    probe = Probe(messages=[], tools=None, reply={}, tuned=tuned, base=base, **tokens)
    scores = {"choices": [{"prompt_logprobs": [{"7": {"logprob": each}} for each in served]}]}
    assert _check_weights([probe], [scores]).passed == passes
