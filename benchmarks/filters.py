"""Counts the planted faults that the filters catch, and the clean runs that they flag."""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

from faults import FAULTS, can_hold_any, write_log

import reactune
from reactune import Trajectory

LOGS = Path(__file__).parents[2] / "shared" / "data" / "logs"
CLEAN = ("fireact/hotpotqa.jsonl", "fireact/multitask.jsonl", "tau-bench/gpt-4o-airline.json")


def flags(runs: Path, settings: list[str]) -> dict[str, str]:
    """Curate the runs, and return the first reason for each that is dropped, masked or mended."""
    kept = runs.with_suffix(".kept")
    try:
        reactune.curate(runs, kept, reactune.load_config(None, ["curate.warn=[]", *settings]))
        found = list(reactune.read_trajectories(kept))
    except reactune.InputError:  # Nothing was kept.
        found = []
    reasons = {r.origin.id or r.id: s.masked for r in found for s in r.steps[::-1] if s.masked}
    for run in found:  # The import removes an invented result that follows a call.
        if any(step.invented_observation for step in run.steps):
            reasons.setdefault(run.origin.id or run.id, "invented_observation")
    for _, reject in reactune.read_records(f"{kept}.rejects.jsonl"):
        reasons[reject["run"]["origin"].get("id") or reject["id"]] = reject["reason"]
    return reasons


def measure(log: Path, folder: Path, seed: int, count: int) -> dict[str, object]:
    """Plant each kind of fault in up to `count` of a log's runs, and count what is caught."""
    reactune.import_logs([log], folder / "clean.jsonl")
    good = [r for r in reactune.read_trajectories(folder / "clean.jsonl") if r.outcome == "success"]
    flagged = flags(folder / "clean.jsonl", [])
    # Today's tools are those that the clean log implies.
    tools = [tool.model_dump(exclude={"inferred"}) for tool in good[0].tools]
    (folder / "tools.json").write_text(json.dumps(tools), encoding="utf-8")
    clean = [run for run in good if run.id not in flagged and can_hold_any(run)]
    caught, random = {}, Random(seed)
    for name, plant in FAULTS.items():
        chosen = random.sample(clean, min(count, len(clean)))
        faulty = [run.model_copy(deep=True, update={"id": f"planted-{run.id}"}) for run in chosen]
        for run in faulty:
            plant(run, random, clean)
        logged: list[Trajectory] = [*chosen, *faulty] if name == "near_duplicate" else faulty
        reactune.import_logs([write_log(folder / f"{name}.jsonl", logged)], folder / "runs.jsonl")
        found = flags(folder / "runs.jsonl", [f"curate.tools={folder / 'tools.json'}"])
        caught[name] = [sum(run.id in found for run in faulty), len(faulty)]
    reasons = Counter(flagged[run.id] for run in good if run.id in flagged)
    return {"clean": len(good), "flagged": dict(reasons), "caught": caught}


def main() -> None:
    """Print the counts for each of the public logs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, default=LOGS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=200, help="For each fault, at most.")
    args = parser.parse_args()
    for name in CLEAN:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps({name: measure(args.logs / name, Path(folder), args.seed, args.runs)}))


if __name__ == "__main__":
    main()
