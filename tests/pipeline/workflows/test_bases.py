"""Choosing a base: the advice, and real training and serving of several tiny candidates."""

import json
from pathlib import Path

import pytest

import reactune
from reactune.workflows.bases import advice
from reactune_serve.model.folder import ModelFolder
from support import cli, cli_json, fruit_run, refusal, write_lines, write_runs

SMALLEST, SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(advice, "has_gpu", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.mark.parametrize(
    ("fruit", "good_runs", "base"),
    [("fig", 100, SMALL), ("fig", 5000, SMALLEST), ("桃", 5000, SMALL)],
)
def test_the_advice_follows_the_language_and_the_number_of_runs(fruit, good_runs, base):
    assert advice.recommend_for_runs([fruit_run(fruit)], good_runs).model == base


def test_the_advice_follows_the_machine(monkeypatch):
    monkeypatch.setattr(advice, "has_gpu", lambda: True)
    assert advice.recommend_base(chinese=False, good_runs=5000).model not in (SMALL, SMALLEST)


def test_init_writes_its_advice_into_the_config(tmp_path, monkeypatch):
    monkeypatch.setenv("LANG", "zh_CN.UTF-8")
    reactune.init(tmp_path / "zh", runs=5000)
    assert "knows Chinese" in (tmp_path / "zh" / "reactune.yaml").read_text()
    reactune.init(tmp_path / "en", language="en", runs=5000)
    assert f"Set train.model={SMALLEST}" in (tmp_path / "en" / "reactune.yaml").read_text()
    assert "Set train.model=" in cli("init", tmp_path / "cli", "--language=zh").stdout


def test_audit_recommends_a_base(tmp_path):
    runs = write_runs(tmp_path / "runs.jsonl", [fruit_run(f"桃{n}") for n in range(5)])
    result = reactune.audit([runs])
    assert result["base"]["model"] == SMALL
    assert any("knows Chinese" in line for line in result["next"])


@pytest.fixture
def flags(project, tiny_model, tmp_path):
    """Three bases. The smallest is too small to learn, and the others learn a fruit by heart."""
    from tiny import random_model, real_template, tiny_tokenizer

    sizes = {"dull": {"hidden_size": 2}, "large": {"num_hidden_layers": 3}}
    for name, options in sizes.items():
        heads = {"num_attention_heads": 2} if name == "dull" else {}
        random_model(**options, **heads).save_pretrained(tmp_path / name)
        tiny_tokenizer(real_template("smollm2")).save_pretrained(tmp_path / name)
    write_lines("train.jsonl", [{"question": f"{n} Price of fig", "answer": 3} for n in "ABC"])
    write_lines("dev.jsonl", [{"question": f"{n} Price of fig", "answer": 3} for n in "DEFGHIJK"])
    settings = [
        f"train.candidates=[large, {tiny_model}, dull]",
        "train.learning_rate=0.01",
        "train.epochs=80",
        "tasks.dev=dev.jsonl",
        "serve.engine=embedded",
        "agent.max_tokens=48",
        "agent.max_format_errors=0",
        "eval.arms=[teacher, tuned]",
        "gate.margin=0.5",
    ]
    return ["-c", project, *(f"--set={setting}" for setting in settings)]


def test_the_smallest_base_that_passes_on_dev_is_kept(flags, tiny_model):
    choice = cli_json("run", *flags)["candidates"]
    tried = [(Path(c["base_model"]).name, c["dev"]["successes"]) for c in choice["tried"]]
    assert tried == [("dull", 0), (Path(tiny_model).name, 8)]
    assert choice == json.loads(Path("runs/fruit/candidates.json").read_text())
    assert ModelFolder.open(Path("runs/fruit/model")).manifest.base_model == tiny_model

    again = cli("run", *flags)
    assert "examples on" not in again.stderr and "Starting" not in again.stderr
    assert "smallest that passes against the teacher" in " ".join(again.stdout.split())
    assert "right on dev" in Path("runs/fruit/report.html").read_text()


def test_a_candidate_that_cannot_be_loaded_is_found_before_collecting(flags, teacher):
    assert "missing" in refusal("run", *flags, "--set=train.candidates=[large, ./missing]")
    assert not teacher.requests
