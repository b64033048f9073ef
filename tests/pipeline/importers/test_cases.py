"""Small logs in the shapes of real ones. `expected.json` has the right values of each."""

import json
import shlex

import pytest

import reactune
from support import ROOT, read_lines

FOLDER = ROOT / "tests" / "cases" / "imports"
CASES = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))


def steps(runs):
    return [turn for run in runs for turn in run["turns"] if turn["kind"] == "step"]


@pytest.mark.parametrize("name", CASES)
def test_a_log_is_read_right(name, tmp_path):
    first, *curating = CASES[name]["commands"]
    settings = [word for word in shlex.split(first) if word.startswith("logs.")]
    reactune.import_logs([FOLDER / name], tmp_path / "runs", reactune.load_config(None, settings))
    runs, kept = read_lines(tmp_path / "runs"), []
    if curating:
        reactune.curate(tmp_path / "runs", tmp_path / "kept")
        kept = read_lines(tmp_path / "kept")
    calls = [call for step in steps(runs) for call in step.get("calls", [])]
    said = [turn["text"] for run in runs for turn in run["turns"] if turn["kind"] == "user"]
    runs_text, kept_text = (json.dumps(each, ensure_ascii=False) for each in (runs, kept))
    expected = CASES[name]["expect"]
    found = {
        "trajectories": len(runs),
        "calls": len(calls),
        "successful": sum(run.get("outcome") == "success" for run in runs),
        "failures": sum(run.get("outcome") == "failure" for run in runs),
        "answers": sum("answer" in step for step in steps(runs)),
        "masked": sum("masked" in step for step in steps(runs)),
        "tools": sorted({call["tool"] for call in calls}),
        "first_question": said[0],
        "kept": len(kept),
        "kept_masked": sum("masked" in step for step in steps(kept)),
        "user_turns_hold": [text for text in expected.get("user_turns_hold", []) if text in said],
        "runs_hold": [text for text in expected.get("runs_hold", []) if text in runs_text],
        "kept_hold": [text for text in expected.get("kept_hold", []) if text in kept_text],
        "kept_lack": [text for text in expected.get("kept_lack", []) if text not in kept_text],
    }
    assert {key: found[key] for key in expected} == expected
