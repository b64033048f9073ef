"""Trains on tables runs of which 30% are corrupted, with and without curation.

The clean runs come from the reference teacher. Both students get about the same number of optimiser
steps. The tasks' answers are not used to find the faults.
"""

import argparse
import json
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from random import Random

from faults import FAULTS, write_log

import reactune
from reactune.evaluation.gate import compare

CONFIG = Path(__file__).parents[1] / "benchmarks" / "tables-react.yaml"
CORRUPTED = 0.3
# This recipe trains on no thoughts, and a duplicate is no corruption.
KINDS = [name for name in FAULTS if name not in ("runaway_thought", "near_duplicate")]

Runs = list[reactune.Trajectory]


def corrupted(clean: Runs, kinds: Sequence[str], seed: int) -> Runs:
    """Return a copy of the runs in which 30% have one fault each."""
    runs, random = [run.model_copy(deep=True) for run in clean], Random(seed)
    for run, kind in zip(random.sample(runs, round(CORRUPTED * len(runs))), cycle(kinds)):
        FAULTS[kind](run, random, clean)
    return runs


def student(config: reactune.Config, source: Path, work: Path, examples_seen: int) -> Runs:
    """Train one student, print its figures, and return its runs on dev."""
    examples = work / "examples.jsonl"
    config.train.epochs = examples_seen / reactune.format_runs(source, examples, config)["examples"]
    training = reactune.train(examples, work / "model", config)
    arm = reactune.evaluate(config, work)["arms"]["tuned"]
    played = list(reactune.read_trajectories(work / "eval" / "last" / "tuned.jsonl"))
    failed = [run for run in played if run.outcome == "failure"]
    figures = {key: arm[key] for key in ("successes", "tasks", "success_interval")}
    figures["wrong_answers"] = sum(run.answer is not None for run in failed)
    figures["no_answer"] = len(failed) - figures["wrong_answers"]
    figures |= {key: training[key] for key in ("steps", "seconds")}
    print(json.dumps({"seed": config.train.seed, work.name: figures}), flush=True)
    return played


def compare_students(config: reactune.Config, runs: Runs, work: Path) -> None:
    """Train one student on all the runs and one on the curated runs, and print the difference."""
    work.mkdir(parents=True, exist_ok=True)
    imported, curated = work / "imported.jsonl", work / "curated.jsonl"
    reactune.import_logs([write_log(work / "log.jsonl", runs)], imported)
    funnel = reactune.curate(imported, curated, config)
    without = student(config, imported, work / "uncurated", len(runs))
    gain = compare(student(config, curated, work / "curated", len(runs)), without)
    figures = {key: funnel[key] for key in ("kept", "dropped", "masked")}
    print(json.dumps({"seed": config.train.seed, **figures, "gain": gain}), flush=True)


def main() -> None:
    """Collect clean runs, and compare the two students for each seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--questions", type=int, default=300)
    parser.add_argument("--faults", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[0], help="each seeds the faults and the training"
    )
    parser.add_argument("--workdir", type=Path, default=Path("runs/curation"))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    settings = [f"collect.limit={args.runs}", f"eval.limit={args.questions}", "eval.split=dev"]
    settings += ["agent.max_steps=5", "agent.max_tool_errors=1"]
    settings += ["eval.arms=tuned", "eval.alone=0", "train.dev_share=0", *args.set]
    config, collected = reactune.load_config(CONFIG, settings), args.workdir / "clean.jsonl"
    reactune.collect(config, collected)
    clean = sorted(reactune.read_trajectories(collected), key=lambda run: run.id)
    name = "mixed" if args.faults == KINDS else "+".join(args.faults)
    for seed in args.seeds:
        config.train.seed = seed
        runs = corrupted(clean, args.faults, seed)
        compare_students(config, runs, args.workdir / f"{name}-{seed}")


if __name__ == "__main__":
    main()
