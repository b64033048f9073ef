"""Kills, a full disk and damaged input. None may leave a wrong output or show a traceback."""

import json
import resource
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import reactune
from logs import LOGS
from reactune_serve.base.atomic import atomic_folder
from reactune_serve.base.locks import exclusive
from reactune_serve.model.folder import ModelFolder
from reactune_serve.model.manifest import Manifest
from startup.warm_start import cold_environment
from support import REACTUNE, cli_json, fruit_run, refusal, wait_for, write_runs

STAGES = ["import", "curate", "format"]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_runs("运行 记录.jsonl", (fruit_run(f"fig {n}", str(n)) for n in range(1500)))


def with_a_full_disk(*args):
    return subprocess.run(
        [*REACTUNE, *args],
        env=cold_environment(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
    )


def litter():
    return list(Path().glob(".*.partial"))


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_that_is_killed_or_interrupted_ends_as_an_unbroken_one(runs, stage):
    whole = cli_json(stage, runs, "-o", "whole.jsonl")
    for number in (signal.SIGINT, signal.SIGKILL):
        command = [*REACTUNE, stage, runs, "-o", "out.jsonl", "--set=data.workers=1"]
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL
        ) as process:
            wait_for(lambda: litter() or process.poll() is not None)
            process.send_signal(number)
            assert b"Traceback" not in process.stderr.read()
    assert cli_json(stage, runs, "-o", "out.jsonl") == whole
    assert Path("out.jsonl").read_bytes() == Path("whole.jsonl").read_bytes() and not litter()


@pytest.mark.parametrize("stage", STAGES)
def test_a_full_disk_leaves_the_last_output(runs, stage):
    Path("out.jsonl").write_text("the last output")
    done = with_a_full_disk(stage, runs, "-o", "out.jsonl")
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert Path("out.jsonl").read_text() == "the last output" and not litter()


@pytest.mark.parametrize("command", ["run", "eval", "calibrate", "improve"])
def test_a_second_command_in_one_folder_is_refused(project, teacher, command):
    with exclusive(Path("runs/fruit/report.json")):
        assert "Another Reactune process" in refusal(command, "-c", project)
    assert not teacher.requests


NAMES = """messages role content tool_calls function name arguments tools parameters type id text
input output conversations from value instruction request response choices message usage spans
attributes traceId observations data parts system success version turns kind resourceSpans events"""
KEYS = NAMES.split()
WORDS = [*KEYS, "user", "assistant", "tool", "gpt", "GENERATION", "Action: a[b]", "Final Answer: x"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4)
    ),
    max_leaves=8,
)
SEEDS = [record for log in LOGS.values() if isinstance(log, list) for record in log]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(max_examples=400, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(SEEDS), st.lists(st.tuples(st.integers(0, 500), VALUES), min_size=1, max_size=3)
)
def test_a_damaged_record_is_imported_or_refused(tmp_path, seed, damage):
    record = json.loads(json.dumps(seed))
    for number, value in damage:
        found = list(places(record))
        owner, key = found[number % len(found)]
        owner[key] = value
    (tmp_path / "log").write_text(json.dumps(record))
    with suppress(reactune.InputError):
        counts = reactune.import_logs([tmp_path / "log"], tmp_path / "runs")
        assert (
            len(list(reactune.read_trajectories(tmp_path / "runs"))) == counts["trajectories"] > 0
        )
        config = reactune.load_config(None, ["curate.keep_unverified=true"])
        reactune.curate(tmp_path / "runs", tmp_path / "kept", config)
        reactune.format_runs(tmp_path / "kept", tmp_path / "rows")


def test_a_kill_between_a_folders_two_renames_loses_no_model(tmp_path):
    manifest = Manifest(base_model="base", weights_hash="ab", rank=1)
    (aside := tmp_path / ".model.replaced").mkdir()
    (aside / "reactune.json").write_text(manifest.model_dump_json())
    assert ModelFolder.open(tmp_path / "model").manifest == manifest


def test_a_folder_is_written_where_its_link_leads(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "model").symlink_to(tmp_path / "disk")
    for name in "ab":
        with atomic_folder(tmp_path / "model") as folder:
            (folder / name).touch()
    assert [path.name for path in (tmp_path / "disk").iterdir()] == ["b"]


def test_a_lost_split_is_written_again(runs):
    config = reactune.load_config(None, ["curate.dev_share=0.1"])
    reactune.curate(runs, "kept.jsonl", config)
    Path("kept.jsonl.dev.jsonl").unlink()
    reactune.curate(runs, "kept.jsonl", config)
    assert Path("kept.jsonl.dev.jsonl").exists()


def test_a_later_releases_files_are_refused_and_left_whole(project):
    Path("out.jsonl").write_text('{"version":2,"turns":[]}')
    assert "Upgrade Reactune" in refusal("collect", "-c", project, "-o", "out.jsonl")
    assert Path("out.jsonl").read_text() == '{"version":2,"turns":[]}\n'
    Path("kept.jsonl.manifest.json").write_text('{"version": 2}')
    runs = write_runs("runs.jsonl", [fruit_run()])
    assert "Upgrade Reactune" in refusal("curate", runs, "-o", "kept.jsonl")


def test_training_survives_a_second_process_a_full_disk_and_an_edit(tmp_path, tiny_model):
    config = reactune.load_config(None, [f"train.model={tiny_model}", "format.prompt=drop"])
    rows, model = tmp_path / "rows.jsonl", tmp_path / "model"
    reactune.format_runs(write_runs(tmp_path / "runs.jsonl", [fruit_run()]), rows, config)
    rows.write_text(rows.read_text().replace("Look it up", "Look"))
    with exclusive(model), pytest.raises(reactune.InputError, match="Another Reactune"):
        reactune.train(rows, model, config)
    done = with_a_full_disk("train", rows, "-o", model, f"--set=train.model={tiny_model}")
    assert "Free some space" in done.stderr and "Traceback" not in done.stderr
    reactune.train(rows, model, config)
    assert ModelFolder.open(model).manifest.agent.prompt == "drop"
