"""Real training jobs on a tiny model."""

import json
import os
import random
import subprocess
import tracemalloc
from unittest import mock

import pyarrow
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import reactune
from reactune import InputError, load_config
from reactune_serve.model.folder import ModelFolder
from reactune_serve.model.manifest import AgentProfile, ValueRule
from reactune_train import launch
from reactune_train.data import load_tokenizer, prepare_data
from reactune_train.fit import build_trainer, fit
from reactune_train.job import Job
from reactune_train.lora import load_base
from reactune_train.monitor import last_checkpoint
from reactune_train.settings import TrainSettings, count_epochs
from startup.warm_start import cold_environment
from support import REACTUNE, cli, cli_json, fruit_run, refusal, wait_for, write_lines, write_runs

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture
def examples(tmp_path):
    runs = [fruit_run(f"fig {'x' * i}", str(7 ** (i + 1))) for i in range(16)]
    config = load_config(None, ["format.prompt=drop"])
    reactune.format_runs(write_runs(tmp_path / "runs.jsonl", runs), tmp_path / "chat.jsonl", config)
    return tmp_path / "chat.jsonl"


def trained(examples, name="model", **settings):
    """In this process, which is quicker than the launcher's own."""
    settings = TrainSettings(**{"device": "cpu"} | settings)
    with mock.patch.dict(os.environ):
        fit(Job(examples=examples, output=examples.parent / name, settings=settings))
    return ModelFolder.open(examples.parent / name)


def adapter(folder):
    return load_file(folder / "adapter" / "adapter_model.safetensors")


def test_a_batch_from_the_real_loader_has_loss_on_the_models_own_turns_only(tmp_path, tiny_model):
    reactune.format_runs(write_runs(tmp_path / "r.jsonl", [fruit_run()] * 2), tmp_path / "c.jsonl")
    settings = TrainSettings(model=tiny_model, device="cpu")
    tokenizer = load_tokenizer(settings)
    data = prepare_data(tmp_path / "c.jsonl", tokenizer, settings)
    trainer = build_trainer(load_base(settings), tokenizer.tokenizer, data, settings, tmp_path)
    (pack,) = next(iter(trainer.get_train_dataloader()))["packs"]
    decode = tokenizer.tokenizer.decode
    assert decode(pack["target_tokens"]) == (
        'Thought: Look it up. Then answer.\nAction: price\nAction Input: {"name": "fig"}<|im_end|>'
        "Thought: Done.\nFinal Answer: 3<|im_end|>"
    )
    assert "Observation: 3" in decode(pack["input_ids"][0])
    following = pack["input_ids"][0, pack["target_positions"][:-1] + 1]
    assert torch.equal(following, pack["target_tokens"][:-1])
    assert set(pack["target_weights"].tolist()) == {2}


def test_the_train_command_writes_a_whole_model_folder(examples, tiny_model):
    output = examples.parent / "model"
    settings = [f"model={tiny_model}", "epochs=6", "dev_share=0.25", "checkpoint_steps=6"]
    settings += ["report_to=[tensorboard]", "learning_rate=0.005", "device=cpu"]
    command = ["train", examples, "-o", output, *(f"--set=train.{s}" for s in settings)]
    result = cli(*command, "--json")
    summary = json.loads(result.stdout)
    assert "tokens/s" in result.stderr
    assert (summary["examples"], summary["dev_examples"], summary["steps"]) == (12, 4, 18)
    assert summary["dev_loss"][-1][1] < summary["dev_loss"][0][1] < summary["loss"][0][1]
    assert summary["tokens_computed"] < summary["tokens"]
    assert list(examples.parent.glob("model-tensorboard/**/events.*"))
    assert not (examples.parent / "model-checkpoints").exists()

    manifest = ModelFolder.open(output).manifest
    assert manifest.agent.prompts[0].messages[0]["content"].startswith("Sell fruit.")
    trained_on = {json.loads(line)["id"] for line in examples.read_text("utf-8").splitlines()}
    assert ModelFolder.open(output).trained_ids() == trained_on
    card = (output / "README.md").read_text(encoding="utf-8")
    assert all(fact in card for fact in (tiny_model, manifest.recipe.data["examples"], "0.005"))

    ids = torch.arange(5, 25)[None]
    base = AutoModelForCausalLM.from_pretrained(tiny_model)
    before = base(ids).logits
    merged = AutoModelForCausalLM.from_pretrained(output / "merged")(ids).logits
    adapted = PeftModel.from_pretrained(base, output / "adapter")(ids).logits
    torch.testing.assert_close(merged, adapted, atol=1e-4, rtol=1e-4)
    assert (merged - before).abs().max() > 0.5
    assert "is up to date" in cli(*command).stderr


def test_a_killed_job_resumes_to_the_same_weights(examples, tiny_model):
    recipe = {"model": tiny_model, "epochs": 20, "checkpoint_steps": 7, "device": "cpu"}
    output = examples.parent / "killed"
    command = [
        "train",
        examples,
        "-o",
        output,
        *(f"--set=train.{k}={v}" for k, v in recipe.items()),
    ]
    with subprocess.Popen(
        [*REACTUNE, *command], stderr=subprocess.PIPE, env=cold_environment()
    ) as process:
        wait_for(lambda: any(examples.parent.glob("killed-checkpoints/*/*/complete.json")))
        process.kill()
        process.stderr.read()  # It ends when the worker, which shares it, has gone too.
    assert not output.exists()
    (checkpoints,) = examples.parent.glob("killed-checkpoints/*")
    whole = last_checkpoint(checkpoints)
    (checkpoints / "checkpoint-77").mkdir()  # As a kill in the middle of a save leaves it.
    assert f"resuming from {whole}" in cli(*command).stderr
    unbroken = trained(examples, **recipe)
    torch.testing.assert_close(adapter(output), adapter(unbroken.path), atol=0, rtol=0)
    resumed, whole = ModelFolder.open(output).manifest.training, unbroken.manifest.training
    assert (resumed.loss, resumed.tokens) == (whole.loss, whole.tokens)


def test_two_ranks_and_small_packs_train_as_one_process_does(examples, tiny_model):
    recipe = {"model": tiny_model, "batch_runs": 6, "dev_share": 0.25, "epochs": 2, "device": "cpu"}
    alone = trained(examples, **recipe)
    settings = recipe | {"processes": 2, "pack_tokens": 260, "checkpoint_steps": 2}
    config = load_config(None, [f"train.{key}={value}" for key, value in settings.items()])
    summary = reactune.train(examples, examples.parent / "two", config)
    torch.testing.assert_close(summary["loss"], alone.manifest.training.loss, atol=3e-4, rtol=0)
    assert summary["dev_loss"][-1] == pytest.approx(alone.manifest.training.dev_loss[-1], abs=3e-4)
    torch.testing.assert_close(
        adapter(examples.parent / "two"), adapter(alone.path), atol=1e-4, rtol=0
    )


def test_early_stopping_keeps_the_best_checkpoint(examples, tiny_model):
    recipe = {"epochs": 30, "dev_share": 0.25, "checkpoint_steps": 1, "learning_rate": 0.5}
    folder = trained(examples, model=tiny_model, patience=2, **recipe)
    training = folder.manifest.training.model_dump(mode="json")
    losses = [loss for _, loss in training["dev_loss"]]
    assert training["stopped_early"]
    assert losses.index(min(losses)) == len(losses) - 3
    settings = TrainSettings(model=str(folder.path / "merged"), device="cpu", **recipe)
    tokenizer = load_tokenizer(settings)
    data = prepare_data(examples, tokenizer, settings)
    again = build_trainer(load_base(settings), tokenizer.tokenizer, data, settings, examples.parent)
    assert again.evaluate()["eval_loss"] == pytest.approx(min(losses), abs=1e-3)


def test_general_data_is_mixed_in(examples, tiny_model):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    general = write_lines(examples.parent / "general.jsonl", [{"messages": chat}] * 9)
    settings = TrainSettings(model=tiny_model, general_data=general, general_share=0.2)
    data = prepare_data(examples, load_tokenizer(settings), settings)
    assert (len(data.train), data.summary["general_examples"]) == (20, 4)


def test_the_loader_holds_under_20_bytes_a_token(tmp_path, tiny_model):
    rng = random.Random(0)

    def chat():
        text = " ".join(map(str, rng.choices(range(1000), k=100)))
        return [{"role": "user", "content": text}, {"role": "assistant", "content": "Done."}]

    path = write_lines(tmp_path / "many.jsonl", [{"messages": chat()} for _ in range(600)])
    settings = TrainSettings(model=tiny_model)
    tokenizer = load_tokenizer(settings)
    prepare_data(write_lines(tmp_path / "one.jsonl", [{"messages": chat()}]), tokenizer, settings)
    in_arrow = pyarrow.total_allocated_bytes()
    tracemalloc.start()
    data = prepare_data(path, tokenizer, settings)
    peak = tracemalloc.get_traced_memory()[1] + pyarrow.total_allocated_bytes() - in_arrow
    tracemalloc.stop()
    assert peak < 20 * sum(len(tokens) for row in data.train for tokens in row["tokens"])


def test_new_grounding_rules_need_no_new_training(examples, tiny_model):
    config = load_config(None, [f"train.model={tiny_model}"])
    output = examples.parent / "model"
    first = launch.train(examples, output, config.train, AgentProfile()).manifest
    agent = AgentProfile(grounding={"fruit": [ValueRule(sources=["user"])]})
    launch.train(examples, output, config.train, agent)
    assert ModelFolder.open(output).manifest == first.model_copy(update={"agent": agent})


@pytest.mark.parametrize(("rows", "passes"), [(10, 3), (128, 2), (256, 1), (5000, 1)])
def test_the_passes_follow_the_size_of_the_data(rows, passes):
    assert count_epochs(TrainSettings(), rows) == passes
    assert count_epochs(TrainSettings(epochs=0.5), rows) == 0.5


def test_a_model_from_when_one_pass_was_the_default_is_not_trained_again(examples, tiny_model):
    output, agent = examples.parent / "model", AgentProfile()
    settings = TrainSettings(model=tiny_model, device="cpu", dev_share=0)
    one_pass = settings.model_copy(update={"epochs": 1})
    first = launch.train(examples, output, one_pass, agent)
    stored = json.loads((output / "reactune.json").read_text())
    assert launch.train(examples, output, settings, agent).manifest.training.steps == 3 * 16 / 4

    del stored["training"]["epochs"]
    (output / "reactune.json").write_text(json.dumps(stored))
    again = launch.train(examples, output, settings, agent)
    assert again.manifest.weights_hash == first.manifest.weights_hash
    assert again.manifest.training.epochs is None


def test_a_fallback_to_plain_rows_is_announced(examples, tiny_model, tmp_path, capsys):
    from tiny import random_model

    random_model("mistral", sliding_window=8).save_pretrained(tmp_path / "windowed")
    load_tokenizer(TrainSettings(model=tiny_model)).tokenizer.save_pretrained(tmp_path / "windowed")
    folder = trained(examples, model=str(tmp_path / "windowed"))
    assert "plain rows" in capsys.readouterr().err
    assert folder.manifest.training.shared_prefixes is False


@pytest.mark.parametrize(
    ("setting", "message"),
    [("rank=1024", "ranks up to 512"), ("target_modules=[lm_head]", "not served faithfully")],
)
def test_an_unservable_adapter_is_refused_before_training(examples, setting, message):
    assert message in refusal(
        "train", examples, "-o", examples.parent / "m", f"--set=train.{setting}"
    )


def test_a_refusal_in_the_worker_is_one_message(examples, tiny_model):
    settings = [f"--set=train.model={tiny_model}", "--set=train.max_run_tokens=9"]
    message = refusal("train", examples, "-o", examples.parent / "m", *settings)
    assert "no example to train on (16 too_long)" in message


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target_modules": ["qproj"]}, "no qproj. It has .*q_proj"),
        ({"model": "/no/such"}, "Cannot load"),
    ],
)
def test_bad_recipes(examples, tiny_model, settings, message):
    with pytest.raises(InputError, match=message):
        trained(examples, **{"model": tiny_model} | settings)


def test_a_folder_of_other_files_is_not_replaced(examples):
    with pytest.raises(InputError, match="something other than a model"):
        reactune.train(examples, examples.parent)


def test_show_marks_the_trained_text(examples, tiny_model):
    command = ("show", examples, f"--set=train.model={tiny_model}")
    assert "⟦Thought: Done.\nFinal Answer: 7<|im_end|>⟧" in cli(*command).stdout
    (spans,) = cli_json(*command)["sequences"]
    assert [span["weight"] for span in spans] == [0, 1, 0, 1]


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("quantize", [None, "4bit"])
def test_training_on_a_gpu(examples, tiny_model, quantize):
    if quantize:
        pytest.importorskip("bitsandbytes")
    settings = [
        f"model={tiny_model}",
        "epochs=8",
        "learning_rate=0.005",
        "gradient_checkpointing=true",
    ]
    config = load_config(
        None, [f"train.{s}" for s in (*settings, f"quantize={quantize or 'null'}")]
    )
    summary = reactune.train(examples, examples.parent / "model", config)
    assert (summary["device"] != "cpu", summary["shared_prefixes"]) == (True, True)
    assert summary["loss"][-1][1] < 0.8 * summary["loss"][0][1]
