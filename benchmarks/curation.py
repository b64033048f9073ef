"""Trains on tables runs of which 30% are corrupted, with and without curation.

The clean runs are the gold-following reference teacher's. Both students get the same number of
optimiser steps, and neither side may use the tasks' answers to find the faults.
"""

import argparse
import json
from itertools import cycle
from pathlib import Path
from random import Random

from faults import FAULTS, write_log

import reactune

CONFIG = Path(__file__).parents[1] / "configs" / "tables.yaml"
CORRUPTED = 0.3
# This recipe trains on no thoughts, and a duplicate is no corruption.
KINDS = [
    fault for name, fault in FAULTS.items() if name not in ("runaway_thought", "near_duplicate")
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--questions", type=int, default=300)
    parser.add_argument("--workdir", type=Path, default=Path("runs/curation"))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    settings = [f"collect.limit={args.runs}", f"eval.limit={args.questions}", "eval.split=dev"]
    settings += ["agent.max_steps=5", "agent.max_tool_errors=1"]
    settings += ["eval.arms=tuned", "eval.alone=0", "train.dev_share=0", *args.set]
    config, work, random = reactune.load_config(CONFIG, settings), args.workdir, Random(0)
    reactune.collect(config, work / "clean.jsonl")
    clean = sorted(reactune.read_trajectories(work / "clean.jsonl"), key=lambda run: run.id)
    runs = [run.model_copy(deep=True) for run in clean]
    for run, plant in zip(random.sample(runs, round(CORRUPTED * len(runs))), cycle(KINDS)):
        plant(run, random, clean)
    reactune.import_logs([write_log(work / "log.jsonl", runs)], work / "imported.jsonl")
    funnel = reactune.curate(work / "imported.jsonl", work / "curated.jsonl", config)
    print(json.dumps({key: funnel[key] for key in ("kept", "dropped", "masked")}), flush=True)
    for name, source in (("uncurated", "imported.jsonl"), ("curated", "curated.jsonl")):
        examples = work / name / "examples.jsonl"
        config.train.epochs = (
            len(runs) / reactune.format_runs(work / source, examples, config)["examples"]
        )
        training = reactune.train(examples, work / name / "model", config)
        arm = reactune.evaluate(config, work / name)["arms"]["tuned"]
        figures = {key: arm[key] for key in ("successes", "tasks", "success_interval")}
        figures |= {"format_errors": arm["format_errors"], "steps": training["steps"]}
        print(json.dumps({name: figures | {"seconds": training["seconds"]}}), flush=True)


if __name__ == "__main__":
    main()
