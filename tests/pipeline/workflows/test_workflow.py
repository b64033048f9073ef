"""The whole loop, with real training and a real server."""

import json
from pathlib import Path

import pytest

import reactune
from reactune.evaluation.metrics import summarise, wilson
from reactune_serve.protocols.usage import Usage
from support import cli, cli_json, fruit_run, read_lines, refusal, write_lines

ARM_KEYS = {"tasks", "successes", "errors", "engine", "latency_p50_s", "latency_p95_s"}
ARM_KEYS |= {"prompt_tokens", "completion_tokens"}


@pytest.fixture
def quick(tiny_model):
    """A recipe with which the tiny model learns its examples by heart."""
    settings = [f"train.model={tiny_model}", "train.learning_rate=0.01", "train.epochs=150"]
    return [*settings, "serve.engine=embedded", "agent.max_tokens=48"]


def test_run_goes_from_tasks_to_a_report_and_a_rerun_repeats_nothing(project, teacher, quick):
    flags = ["-c", project, *(f"--set={setting}" for setting in quick)]
    report = cli_json("run", *flags)
    work = Path("runs/fruit")
    assert report == json.loads((work / "report.json").read_text())
    assert list(report["arms"]) == ["teacher", "base", "tuned", "cascade"]
    assert all(set(arm) >= ARM_KEYS and arm["tasks"] == 1 for arm in report["arms"].values())
    paid, base, tuned, _ = report["arms"].values()
    assert (paid["successes"], paid["prompt_tokens"], tuned["engine"]) == (1, 200, "embedded")
    assert (base["format_errors"] > 0, base["successes"]) == (True, 0)
    assert (report["training"]["examples"], report["training"]["seconds"] > 0) == (3, True)

    def first_request(arm):
        return next(next(reactune.read_trajectories(work / "eval" / f"{arm}.jsonl")).exchanges())[0]

    assert first_request("tuned")["messages"] == [{"role": "user", "content": "Price of kiwi"}]
    assert len(first_request("base")["messages"]) == 1 + 3 * 4 + 1

    requests = len(teacher.requests)
    again = cli("run", *flags)
    assert (len(teacher.requests), "Starting" in again.stderr) == (requests, False)
    assert "Malformed steps" in again.stdout
    assert cli_json("report", *flags) == report
    assert cli_json("ask", *flags, "--tuned", "Price of plum")["answer"] == "7"


def test_logs_alone_are_judged_on_held_out_steps(tmp_path, quick):
    def logged(i):
        texts = [f"Item {i}", "Action: search[fig]", "Observation: 3", f"Action: finish[n{i}]"]
        roles = zip(["user", "assistant"] * 2, texts, strict=True)
        return {"messages": [{"role": r, "content": t} for r, t in roles], "success": True}

    log = write_lines(tmp_path / "log.jsonl", map(logged, range(10, 30)))
    settings = [f"logs.files={log}", "agent.dialect=bracket", "train.epochs=30", "eval.arms=tuned"]
    settings.append("curate.skip=unsupported_answer")
    report = reactune.run(reactune.load_config(None, [*quick, *settings]), tmp_path / "work")
    tuned = report["arms"]["tuned"]
    counts = [tuned[key] for key in ("tasks", "valid_format", "same_tool", "same_arguments")]
    assert (report["mode"], counts) == ("steps", [8, 8, 8, 4])
    assert report["data"]["dropped"] == {"test_overlap": 8}
    assert report["verdict"]["verdict"] == "withheld"

    config = reactune.load_config(None, [*quick, *settings, "eval.mode=replay"])
    tuned = reactune.evaluate(config, tmp_path / "work")["arms"]["tuned"]
    assert (tuned["tasks"], tuned["coverage"], tuned["diverged"]) == (4, 1, {"answer": 4})
    assert {each["step"] for each in tuned["divergences"]} == {2}
    assert reactune.write_report(config, tmp_path / "work")["mode"] == "replay"


def test_a_teacher_without_successes_stops_the_run_and_keeps_its_runs(project, teacher):
    teacher.reply = lambda _: "Final Answer: 0"
    assert "no successful run to train on (3 failure)" in refusal("run", "-c", project)
    assert len(read_lines("runs/fruit/collected.jsonl")) == 3


def test_a_broken_test_file_is_found_before_collecting(project, teacher):
    Path("test.jsonl").write_text("{oops")
    assert "test.jsonl:1" in refusal("run", "-c", project)
    assert not teacher.requests


def test_infrastructure_errors_are_outside_the_rate_and_unknown_usage_stays_unknown():
    runs = [fruit_run(seconds=1), fruit_run(outcome="failure", seconds=3), fruit_run(outcome=None)]
    for step in runs[0].steps:
        step.usage = Usage(prompt_tokens=5, completion_tokens=1)
    arm = summarise(runs, scripted=False)
    assert (arm["tasks"], arm["errors"], arm["success_rate"]) == (3, 1, 0.5)
    assert (arm["latency_p50_s"], arm["prompt_tokens"]) == (2, None)
    assert summarise(runs[:1], scripted=False)["prompt_tokens"] == 10
    scripted = summarise(runs[:1], scripted=True)
    assert (scripted["latency_p50_s"], scripted["prompt_tokens"]) == (None, None)


def test_the_interval_is_wilsons():
    assert wilson(8, 10) == [0.4902, 0.9433]
    assert (wilson(0, 5)[0], wilson(5, 5)[1], wilson(0, 0)) == (0, 1, None)
