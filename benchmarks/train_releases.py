"""Times `reactune train` of this checkout against that of another, on the same examples.

The two take turns, so that a machine whose speed drifts favours neither. The time is that of the
optimiser steps, the first one included, as each training reports it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from train_speed import ROOT, RUNS_A_STEP, load_rows, speed_config, with_prompt_of

from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_train.data import load_tokenizer

PACKAGE_FOLDERS = ("pipeline", "train", "serve")


def train_with(checkout: Path, examples: Path, model: str) -> Json:
    """Train with the code of `checkout`, and return the summary that it prints."""
    python_path = os.pathsep.join(str(checkout.resolve() / name) for name in PACKAGE_FOLDERS)
    command = [sys.executable, "-m", "reactune", "train", str(examples), "--json"]
    for setting in (f"model={model}", f"batch_runs={RUNS_A_STEP}", "dev_share=0"):
        command += ["--set", f"train.{setting}"]
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.check_output(
            [*command, "--output", "model"],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": python_path},
        )
    return dict(json.loads(output))


def main() -> None:
    """Print each checkout's seconds for a step, its loss, and the speed-up."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout of another release")
    parser.add_argument("--config", type=Path, default=ROOT / "benchmarks" / "tables-react.yaml")
    parser.add_argument("--prompt", type=int, default=650, help="the prompt's tokens")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--turns", type=int, default=2)
    args = parser.parse_args()
    config = speed_config(args.config, args.steps)
    seconds: dict[str, list[float]] = {"this": [], "other": []}
    losses = {}
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = load_tokenizer(config.train).tokenizer
        rows = with_prompt_of(args.prompt, load_rows(config, Path(folder)), tokenizer)
        examples = Path(folder, "rows.jsonl")
        examples.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        for _ in range(args.turns):
            for name, checkout in (("other", args.other), ("this", ROOT)):
                summary = train_with(checkout, examples, config.train.model)
                seconds[name].append(round(summary["seconds"] / summary["steps"], 1))
                losses[name] = [loss for _, loss in summary["loss"]]
                note(f"{name}: {seconds[name][-1]} s a step")
    speedup = round(sum(seconds["other"]) / sum(seconds["this"]), 2)
    print(json.dumps({"speedup": speedup, "seconds_a_step": seconds, "loss": losses}))


if __name__ == "__main__":
    main()
