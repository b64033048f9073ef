"""Trains with each one-card profile on a GPU, and compares its time and memory with `estimate`.

The model has random weights, and the shape of the profile's model. Torch may use only as much
memory as the profile's card has, so a profile that does not fit fails here too. Each profile
trains on short runs, and then on runs as long as it allows.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import torch
from random_model import SIZES, save_random_model
from train_speed import ROOT, Row, load_rows, release_memory, speed_config

from reactune import load_config
from reactune.workflows.estimate.training import predict_training
from reactune_serve.base.progress import note
from reactune_serve.model.folder import ModelFolder
from reactune_train.fit import fit
from reactune_train.job import Job
from reactune_train.settings import TrainSettings

PROFILES = {"gpu-24gb": ("qwen3-4b", 24), "gpu-80gb": ("qwen3-8b", 80)}
"""The shape of each profile's model, and its card's memory in GB."""
CUDA_CONTEXT_GB = 1
"""Torch neither counts nor limits this part of the card's memory."""


def long_runs(rows: list[Row], count: int) -> list[Row]:
    """Return conversations that each hold every run, from another start. Training cuts them."""
    turns = [row["messages"][1:] for row in rows]
    return [
        {"messages": [turn for run in turns[start:] + turns[:start] for turn in run]}
        for start in range(count)
    ]


def measure(rows: list[Row], settings: TrainSettings, folder: Path) -> Row:
    """Train, merge and save as `reactune train` does. Return the measured and predicted figures."""
    examples, output = folder / "rows.jsonl", folder / "trained" / "model"
    examples.write_text("".join(json.dumps(row) + "\n" for row in rows))
    release_memory()
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    fit(Job(examples=examples, output=output, settings=settings))
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else None
    trained = ModelFolder.open(output).manifest.training
    shutil.rmtree(output.parent)
    predicted = predict_training(
        settings, trained.examples, trained.tokens_computed, trained.longest_tokens
    )
    counts = {"examples", "longest_tokens", "tokens", "tokens_computed", "seconds", "device"}
    return trained.model_dump(include=counts) | {
        "memory_gb": None if peak is None else round(peak / 1e9, 1),
        "predicted": {key: predicted[key] for key in ("seconds", "memory_gb")},
    }


def limit_memory(card_gb: float) -> None:
    """Let torch use no more of the GPU than it would have on a card of this size."""
    if torch.cuda.is_available():
        _, total = torch.cuda.mem_get_info()
        share = (card_gb - CUDA_CONTEXT_GB) * 1e9 / total
        torch.cuda.set_per_process_memory_fraction(min(share, 1.0))


def main() -> None:
    """Measure each profile, and print one line of JSON for it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PROFILES, default=list(PROFILES))
    parser.add_argument("--steps", type=int, default=20, help="optimiser steps on short runs")
    parser.add_argument("--random-model", choices=SIZES, help="replaces the profile's shape")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = load_rows(speed_config(ROOT / "configs" / "stocks.yaml", args.steps), folder)
        texts = [message["content"] for row in rows for message in row["messages"]]
        for profile in args.only:
            shape, card_gb = PROFILES[profile]
            limit_memory(card_gb)
            overrides = ["train.epochs=1", "train.dev_share=0", *args.set]
            settings = load_config(
                ROOT / "configs" / "profiles" / f"{profile}.yaml", overrides
            ).train
            settings.model = save_random_model(args.random_model or shape, texts, folder / "base")
            result = {"profile": profile}
            for name, runs in {"short": rows, "long": long_runs(rows, settings.batch_runs)}.items():
                result[name] = measure(runs, settings, folder)
                note(f"{profile}, {name} runs: {result[name]}")
            shutil.rmtree(settings.model)
            print(json.dumps(result))


if __name__ == "__main__":
    main()
