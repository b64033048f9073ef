"""What each release stored must open, whole. tests/freeze.py wrote the folders of tests/frozen."""

import json
import shutil
from pathlib import Path

import pytest

import reactune
from reactune.config.thresholds import read_calibration
from reactune.llm.cache import ReplyCache
from reactune.serving.jobs.store import JobStore
from reactune.serving.students import TunedStudent
from reactune.store.manifest import read_summary
from reactune_serve.gateway.state import Route, State
from reactune_serve.model.folder import ModelFolder
from reactune_train.examples import read_examples
from support import ROOT, assert_holds, cli, read_lines

WORK = Path("runs/fruit")


@pytest.fixture(
    autouse=True, params=sorted((ROOT / "tests" / "frozen").glob("*/")), ids=lambda p: p.name
)
def _release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "project"))


def load(*settings):
    return reactune.load_config("reactune.yaml", settings)


def read_json(path):
    return json.loads(path.read_bytes())


def test_trajectories():
    names = ["collected", "curated", "eval/cascade", "eval/last/tuned", "rounds/1/attempts"]
    for path in [Path("imported.jsonl"), *(WORK / f"{name}.jsonl" for name in names)]:
        assert_holds(list(reactune.read_trajectories(path)), read_lines(path))
    (run,) = reactune.read_trajectories(WORK / "collected.jsonl")
    *_, (request, reply) = run.exchanges()
    assert (request["messages"][-1]["content"], reply["content"][-1]) == ("Observation: 9", "9")


def test_a_collection_is_not_paid_for_again(teacher):
    counts = reactune.collect(load(f"teacher.base_url={teacher.url}"), WORK / "collected.jsonl")
    assert (counts["successful"], teacher.requests) == (1, [])


def test_examples_and_manifests():
    (example,), (row,) = read_examples(WORK / "examples.jsonl"), read_lines(WORK / "examples.jsonl")
    assert [turn["content"] for turn in example.chat()] == [m["content"] for m in row["messages"]]
    assert (example.targets(), example.thoughts) == ([1, 3], row["thoughts"])
    for manifest in Path().rglob("*.manifest.json"):
        output = Path(str(manifest).removesuffix(".manifest.json"))
        assert_holds(read_summary(output), read_json(manifest)["summary"])


def test_rejects():
    assert "{oops" in cli("show", "imported.jsonl.rejects.jsonl").stdout
    assert "Dropped as failure: yam" in cli("show", "kept.jsonl.rejects.jsonl").stdout


def test_a_model_folder_still_knows_its_agent():
    folder = ModelFolder.open(WORK / "model")
    assert_holds(folder.manifest, read_json(folder.path / "reactune.json"))
    assert_holds(folder.probes(), read_json(folder.path / "probes.json")["probes"])
    assert_holds(read_calibration(folder), read_json(folder.path / "calibration.json"))
    request, _ = next(next(reactune.read_trajectories(WORK / "collected.jsonl")).exchanges())
    student = TunedStudent(folder, load().gateway, load().serve, "react")
    step = student.prepare({"messages": request["messages"], "tools": []})
    assert step.request["messages"] == [{"role": "user", "content": "Price of 桃"}]


def test_the_evaluation_and_its_rounds_give_the_same_report():
    stored = read_json(WORK / "report.json")
    settings = []
    if "student_share" not in stored["gates"]["cascade"]:  # Its release had no such rule.
        settings.append("gate.min_student_share=0")
    report = reactune.write_report(load(*settings))
    del stored["cost"], stored["verdict"]  # They follow today's list prices.
    for arm, gate in stored["gates"].items():  # An explanation may gain sentences.
        assert report["gates"][arm]["why"].startswith(gate.pop("why"))
    assert_holds(report, stored)
    assert len(report["rounds"]) == 1


def test_a_stored_cascade_that_the_teacher_served_gets_no_verdict():
    gate = reactune.write_report(load())["gates"]["cascade"]
    assert (gate["verdict"], gate["student_share"]["steps"]) == ("withheld", 0)


def test_a_recording_and_the_gateways_state():
    reactune.import_logs([WORK / "traffic"], "recorded.jsonl")
    runs = reactune.read_trajectories("recorded.jsonl")
    assert [(r.question, r.answer) for r in runs] == [("Price of fig", "3"), ("Price of 桃", None)]
    state = State.load(WORK / "traffic", Route())
    assert_holds(state, read_json(WORK / "traffic" / "gateway-state.json"))
    assert [route.mode for route in state.routes] == ["teacher", "shadow"]


def test_a_job():
    (path,) = (WORK / "jobs").iterdir()
    assert_holds(JobStore(path.parent).load(path.stem), read_json(path))


def test_the_caches_and_the_index(teacher):
    cache = ReplyCache(load("cache.ttl_s=1e12").cache, WORK / "cache.sqlite")
    asked = {"messages": [{"role": "user", "content": "Price of 桃"}], "tools": []}
    assert cache.get("frozen", asked) == ({"content": "9"}, "exact")
    judging = reactune.load_config(None, [f"judge.base_url={teacher.url}", "judge.model=judge"])
    assert (
        reactune.curate("imported.jsonl", "again.jsonl", judging)["kept"],
        teacher.requests,
    ) == (1, [])
    searching = load("knowledge.folder=notes", "knowledge.model=null")
    assert reactune.index(searching)["changed"] == 0
    assert reactune.search(searching, "桃子")[0]["source"] == "fruit.md:1"
