"""A stored trial must keep its labels, its judge's verdicts and its state. See tests/freeze.py."""

import json
import shutil
from pathlib import Path

import pytest

import reactune
from reactune.store.labels import LabelFile
from reactune.workflows.live.evidence import Evidence
from reactune_serve.gateway.state import read_state
from support import ROOT, assert_holds


@pytest.fixture(
    autouse=True, params=sorted(ROOT.glob("tests/frozen/*/trial")), ids=lambda p: p.parent.name
)
def _release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "trial"))


def test_its_promotion_goes_on_with_the_same_evidence(teacher):
    state = read_state(Path("traffic"))
    assert_holds(state, json.loads(Path("traffic/gateway-state.json").read_bytes()))
    assert state.trial.auto and state.routes[-1].thresholds
    settings = ["gateway.record=traffic", "live.wait_s=0", "judge.model=judge"]
    config = reactune.load_config(None, [*settings, f"judge.base_url={teacher.url}"])
    (figures,) = reactune.gate_live(config)["call_types"].values()
    assert (figures["review"]["labels"], figures["review"]["judge"]["judged"]) == (6, 6)
    assert sum(figures["feedback"]["good"].values()) == 6 and not teacher.requests
    evidence = Evidence(config, Path("traffic"), state.trial)
    evidence.refresh(state.trial)
    (shadow,) = evidence.calibration()["call_types"].values()
    assert (shadow["kept"], shadow["disagreed"]) == (12, 0)


def test_its_labels_still_find_their_runs():
    assert "unsure" not in [label.mark for label in LabelFile(Path("review-labels.jsonl")).history]
    reactune.import_logs(["traffic"], "imported.jsonl")
    reactune.label("imported.jsonl", "labelled.jsonl", reactune.Config())
    runs = list(reactune.read_trajectories("labelled.jsonl"))
    approved = [run.answer for run in runs if run.steps[-1].approved]
    assert len(approved) == 6 and "三元。" in approved
