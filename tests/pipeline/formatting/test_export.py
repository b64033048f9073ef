import json

import datasets
import pytest

from reactune import Call, InputError, Step, curate, export, load_config
from support import cli_json, fruit_run, read_lines, spec, write_runs

NATIVE = load_config(None, ["format.dialect=tools"])


@pytest.fixture
def runs(tmp_path):
    recovered, other = fruit_run("桃"), fruit_run("yam", tools=[spec("stock", count="integer")])
    slip = Call(tool="price", arguments={"name": "slip"}, observation="Error: no", failed=True)
    recovered.turns.insert(1, Step(calls=[slip], masked="tool_error"))
    other.calls[0].tool, other.calls[0].arguments = "stock", {"count": 1}
    return write_runs(tmp_path / "runs.jsonl", [fruit_run(), recovered, other])


def test_openai_gets_only_the_keys_that_it_takes(runs, tmp_path):
    cli_json("export", runs, "--to", "openai", "--dialect", "tools", "-o", tmp_path / "out.jsonl")
    row = read_lines(tmp_path / "out.jsonl")[1]
    assert list(row) == ["messages", "tools"]
    assert [m["weight"] for m in row["messages"] if m["role"] == "assistant"] == [0, 1, 1]
    assert row["messages"][2]["tool_calls"][0]["function"]["arguments"] == '{"name": "slip"}'


def test_trl_trains_on_the_good_steps_and_nothing_else(runs, tmp_path, tiny_model):
    import trl
    from transformers import AutoTokenizer

    from tiny import real_template

    assert export(runs, tmp_path / "out.jsonl", "trl", NATIVE)["examples"] == 6
    rows = datasets.load_dataset("json", data_files=str(tmp_path / "out.jsonl"), cache_dir=tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    tokenizer.chat_template = real_template("qwen2_5")
    options = trl.SFTConfig(tmp_path, use_cpu=True, bf16=False, report_to=[], max_length=None)
    trainer = trl.SFTTrainer(
        str(tiny_model), options, train_dataset=rows["train"], processing_class=tokenizer
    )
    labels = next(iter(trainer.get_train_dataloader()))["labels"]
    trained = tokenizer.decode(labels[labels != -100])
    assert '{"name": "桃"}' in trained and '{"count": 1}' in trained
    assert not [word for word in ("slip", "Error", "null", "Price of") if word in trained]


def test_llamafactory_gets_alternating_turns_and_no_masked_step(runs, tmp_path):
    (tmp_path / "dataset_info.json").write_text('{"mine": {}}')
    counts = export(runs, tmp_path / "agent.jsonl", "llamafactory", NATIVE)
    assert (counts["examples"], counts["dropped"]) == (2, {"has_a_masked_step": 1})
    turns = read_lines(tmp_path / "agent.jsonl")[0]["conversations"]
    assert [turn["from"] for turn in turns] == ["human", "function_call", "observation", "gpt"]
    assert list(json.loads((tmp_path / "dataset_info.json").read_text())) == ["mine", "agent"]
    assert cli_json("import", tmp_path / "agent.jsonl", "-o", tmp_path / "back.jsonl")["calls"] == 2


def test_a_folder_loads_with_its_splits_and_has_a_card(runs, tmp_path):
    curate(runs, tmp_path / "kept.jsonl", load_config(None, ["curate.test_share=0.3"]))
    for _ in range(2):
        export(tmp_path / "kept.jsonl", tmp_path / "hub", "datasets", NATIVE)
    loaded = datasets.load_dataset(str(tmp_path / "hub"), cache_dir=tmp_path / "cache")
    assert {name: len(split) for name, split in loaded.items()} == {"train": 2, "test": 1}
    assert list(loaded["train"]) == read_lines(tmp_path / "hub" / "data" / "train.jsonl")
    assert "| held out as test | 1 | 2 |" in (tmp_path / "hub" / "README.md").read_text()
    with pytest.raises(InputError, match="no earlier export"):
        export(runs, tmp_path / "cache", "datasets")
