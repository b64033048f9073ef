"""Long conversations fit: the lengths of training and serving follow the data and the model."""

import json
import shutil
from unittest import mock

import httpx2
import pytest

import reactune
from reactune import load_config
from reactune_serve.model.folder import MANIFEST, ModelFolder
from reactune_serve.model.manifest import Manifest, TrainingSummary
from reactune_train import launch
from reactune_train.data import load_tokenizer, prepare_data
from reactune_train.fit import fit
from reactune_train.job import Job
from reactune_train.settings import TrainSettings
from support import write_lines


def chat(*lengths):
    """Each user turn has about that many tokens."""
    messages = []
    for length in lengths:
        messages.append({"role": "user", "content": "#" * length})
        messages.append({"role": "assistant", "content": "Done."})
    return messages


def test_a_long_conversation_is_trained_whole_and_a_longer_one_is_served(
    tmp_path, tiny_model, capsys
):
    rows = [{"messages": chat(9, 4200)}, {"messages": chat(5)}]
    examples = write_lines(tmp_path / "chat.jsonl", rows)
    settings = TrainSettings(model=tiny_model, device="cpu")
    with mock.patch.dict("os.environ"):
        fit(Job(examples=examples, output=tmp_path / "model", settings=settings))
    summary = ModelFolder.open(tmp_path / "model").manifest.training
    assert (summary.dropped, summary.cut, summary.shared_prefixes) == ({}, 0, True)
    assert 4200 < summary.longest_tokens < summary.tokens
    assert "1 sequences of up to 4," in capsys.readouterr().err

    config = load_config(None, ["serve.engine=embedded", "serve.port=0", "serve.threads=1"])
    with reactune.serve(tmp_path / "model", config) as server:

        def ask(length):
            body = {"messages": chat(length)[:1], "max_tokens": 4}
            url = f"{server.base_url}/chat/completions"
            return httpx2.post(url, json=body, timeout=120, trust_env=False)

        assert ask(5000).json()["usage"]["prompt_tokens"] > 5000
        assert f"is {2 * summary.longest_tokens + 1024} tokens" in ask(12000).text


@pytest.mark.parametrize("limited_by", ["setting", "model"])
def test_a_cut_run_is_not_counted_as_dropped(tmp_path, tiny_model, limited_by):
    settings = TrainSettings(model=tiny_model, max_run_tokens=400)
    if limited_by == "model":
        config = shutil.copytree(tiny_model, tmp_path / "short") / "config.json"
        changed = json.loads(config.read_text()) | {"max_position_embeddings": 400}
        config.write_text(json.dumps(changed))
        settings = TrainSettings(model=str(config.parent))
    rows = [{"messages": chat(9, 500)}]
    rows += [{"id": "in parts", "messages": chat(length)} for length in (9, 500, 600)]
    rows += [{"id": "all long", "messages": chat(length)} for length in (500, 600)]
    examples = write_lines(tmp_path / "chat.jsonl", rows)
    summary = prepare_data(examples, load_tokenizer(settings), settings).summary
    assert (summary["examples"], summary["cut"], summary["dropped"]) == (2, 2, {"too_long": 1})


@pytest.mark.parametrize(
    ("stored_limit", "summary", "limit", "is_trained_again"),
    [
        (4096, {}, None, False),
        (4096, {"dropped": {"cut_at_a_step": 3}}, None, False),
        (4096, {"dropped": {"cut_at_a_step": 3}}, 8192, True),
        (500, {"longest_tokens": 90}, None, False),
        (500, {"dropped": {"too_long": 1}}, None, True),
        (4096, {"longest_tokens": 4000, "cut": 3}, None, True),
        (None, {"longest_tokens": 5000}, 4096, True),
    ],
)
def test_a_stored_model_is_not_trained_again_for_a_new_default(
    tmp_path, stored_limit, summary, limit, is_trained_again
):
    examples = write_lines(tmp_path / "chat.jsonl", [{"messages": chat(5)}])
    recipe = launch._build_recipe(examples, TrainSettings(max_run_tokens=stored_limit, epochs=1))
    manifest = Manifest(
        base_model="m", weights_hash="a", rank=8, recipe=recipe, training=TrainingSummary(**summary)
    )
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / MANIFEST).write_text(manifest.model_dump_json())
    settings = TrainSettings(max_run_tokens=limit)
    with mock.patch.object(launch, "_run") as run:
        launch.train(examples, tmp_path / "model", settings, manifest.agent)
    assert run.called == is_trained_again
