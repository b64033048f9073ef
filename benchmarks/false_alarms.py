"""Counts the good runs of real logs that each filter flags, and those that redaction changes."""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import reactune
from reactune import Trajectory
from reactune.curation.filters import built_in_filters
from reactune.curation.filters.leaks import HeldOut
from reactune.redaction import Redactor

DATA = Path(__file__).parents[2] / "shared" / "data"
LOGS = (
    "calendar/gpt-4-runs.jsonl",
    "guide/clerk-runs.jsonl",
    "logs/reflexion",
    "logs/glaive",
    "logs/tau-bench",
    "logs/fireact/multitask.jsonl",
)
NOT_HEURISTICS = ("outcome", "ambiguous", "test_overlap")


def flagged_by(run: Trajectory) -> list[str]:
    """Return the filters that would drop the run or mask a step, each tried on its own copy."""
    filters = built_in_filters(reactune.Config().curate, HeldOut([]), None)
    masks = [step.masked for step in run.steps]
    names = []
    for name, run_filter in filters.items():
        copy = run.model_copy(deep=True)
        if name in NOT_HEURISTICS:
            continue
        if run_filter(copy) or masks != [step.masked for step in copy.steps]:
            names.append(name)
    return names


def measure(log: Path, folder: Path, show: bool) -> dict[str, object]:
    """Import a log, and count. A log without outcomes is taken to hold only good runs."""
    config = reactune.load_config(None, ["redact.kinds=[]"])
    reactune.import_logs([log], folder / "runs.jsonl", config)
    runs = list(reactune.read_trajectories(folder / "runs.jsonl"))
    good = [run for run in runs if run.outcome == "success"] or runs
    redactor = Redactor.from_settings(reactune.Config().redact)
    flagged, changed = Counter[str](), Counter[str]()
    for run in good:
        names = flagged_by(run)
        flagged.update(names)
        values = redactor.list_values(run)
        changed.update({value.kind for value in values})
        if show and (names or values):
            found = sorted({f"{value.kind}:{value.text}" for value in values})
            print(json.dumps([log.name, run.origin.line, names, found], ensure_ascii=False))
    return {"good": len(good), "flagged": dict(flagged), "redacted": dict(changed)}


def main() -> None:
    """Print the counts for each log."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path, default=[DATA / name for name in LOGS])
    parser.add_argument("--show", action="store_true", help="List each flag and each value.")
    args = parser.parse_args()
    for log in args.logs:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps({log.name: measure(log, Path(folder), args.show)}))


if __name__ == "__main__":
    main()
