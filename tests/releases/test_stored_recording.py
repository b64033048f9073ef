"""A stored compact recording must give back every byte. See tests/freeze.py."""

import pytest

import reactune
from support import ROOT, read_lines


@pytest.mark.parametrize(
    "folder", sorted(ROOT.glob("tests/frozen/*/compact")), ids=lambda path: path.parent.name
)
def test_its_bodies_and_its_runs(folder, tmp_path):
    records = [r for r in reactune.read_recording(folder / "traffic") if r["kind"] == "exchange"]
    sent = read_lines(folder / "bodies.txt")
    assert [{key: r[key] for key in sent[0]} for r in records] == sent
    counts = reactune.import_logs([folder / "traffic"], tmp_path / "runs.jsonl")
    assert (counts["trajectories"], counts["calls"], counts["skipped"]) == (2, 4, 0)
