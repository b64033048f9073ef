"""A stored terse student must be sent and read as in its training. See tests/freeze.py."""

import json
import shutil

import pytest

import reactune
from reactune.agent.environment import Environment
from reactune.agent.loop import Agent
from reactune.agent.student import tuned_agent
from reactune_serve.model.folder import ModelFolder
from reactune_serve.protocols.replies import Reply
from support import ROOT, assert_holds, read_lines

PROJECTS = pytest.mark.parametrize(
    "project", sorted(ROOT.glob("tests/frozen/*/terse")), ids=lambda path: path.parent.name
)


@PROJECTS
def test_it_keeps_its_dialect_and_its_grounding(project):
    work = project / "runs" / "terse"
    folder = ModelFolder.open(work / "model")
    assert_holds(folder.manifest, json.loads((folder.path / "reactune.json").read_bytes()))
    config = reactune.load_config(project / "reactune.yaml")
    agent = tuned_agent(Agent(Environment(tools=[]), config.agent), config, folder)
    run = next(reactune.read_trajectories(work / "curated.jsonl"))
    *shown, answer = read_lines(work / "examples.jsonl")[0]["messages"]
    step = (run.instructions, run.tools, run.turns[:-1])

    sent = agent.request(*step)["messages"]
    assert [each["content"] for each in sent] == [each["content"] for each in shown]
    reader = agent.reader(*step)
    assert reader.read_grounded(Reply(answer)).answer == run.answer
    assert reader.has_invented_value(Reply({"content": "999"}))


@PROJECTS
def test_its_choice_of_base_is_still_reported(project, tmp_path):
    copy = shutil.copytree(project, tmp_path / "terse")
    work = copy / "runs" / "terse"
    report = reactune.write_report(reactune.load_config(copy / "reactune.yaml"), work)
    assert_holds(report["candidates"], json.loads((work / "candidates.json").read_bytes()))
