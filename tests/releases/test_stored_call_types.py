"""A stored student with call types, and its recording, must open whole. See tests/freeze.py."""

import json
import shutil
from pathlib import Path

import pytest

import reactune
from reactune.prompts.call_type_files import read_call_types
from reactune.serving.students import TunedStudent
from reactune_serve.gateway.state import Route, State
from reactune_serve.model.folder import ModelFolder
from reactune_serve.protocols.requests import as_chat_with_rules
from support import ROOT, assert_holds, read_lines

WORK = Path("runs/stall")
PROJECTS = sorted((ROOT / "tests" / "frozen").glob("*/stall"))
TOOL = {"name": "price", "parameters": {"properties": {"name": {"type": "string"}}}}


@pytest.fixture(autouse=True, params=PROJECTS, ids=lambda path: path.parent.name)
def _release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param.parent, tmp_path / "project") / "stall")


def chat(rule):
    prompt = f"You sell fruit. {rule}\nToday is 2031-05-06.\nThe customer is Ivy Teak."
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": "Hi"}]
    body = {"messages": messages, "tools": [{"type": "function", "function": TOOL}]}
    return as_chat_with_rules("/v1/chat/completions", body)


def test_the_student_is_sent_what_it_was_trained_on():
    folder, config = ModelFolder.open(WORK / "model"), reactune.load_config("reactune.yaml")
    assert_holds(folder.manifest, json.loads((folder.path / "reactune.json").read_bytes()))
    student = TunedStudent(folder, config.gateway, config.serve, "tools")
    system, _ = student.prepare(chat("Never guess.")).request["messages"]
    assert system["content"] == "date: 2031-05-06\ncustomer: Ivy Teak"
    assert student.explain_refusal(chat("Always guess."))["reason"] == "prompt_changed"


def test_the_file_of_call_types_still_matches_the_recording():
    path = WORK / "call-types.yaml"
    assert [prompt.name for prompt in read_call_types(path)] == ["sell-fruit-never", "title"]
    config = reactune.load_config(None, [f"format.call_types={path}"])
    found = reactune.audit(["traffic"], config=config)["call_types"]
    assert [(each["requests"], each["servable"]) for each in found] == [(24, 24), (8, 8)]


def test_votes_and_call_types_in_runs():
    for path in (WORK / "imported.jsonl", WORK / "eval" / "tuned.jsonl"):
        assert_holds(list(reactune.read_trajectories(path)), read_lines(path))
    reactune.import_logs(["traffic"], "again.jsonl")
    first, *_ = reactune.read_trajectories("again.jsonl")
    assert [step.vote for step in first.steps] == ["failure", None, "success"]


def test_a_route_for_one_call_type():
    state = State.load(Path("traffic"), Route())
    assert_holds(state, json.loads(Path("traffic/gateway-state.json").read_bytes()))
    assert state.routes[-1].call_types == {"sell-fruit-never": "shadow"}


def test_a_tasks_history():
    path = Path("../with-history.jsonl")
    (run,) = reactune.read_trajectories(path)
    assert_holds([run], read_lines(path))
    assert len(run.turns[0].history) == 2
