"""Times Reactune's trainer against TRL's stock `SFTTrainer` on the same runs, in one process.

Both take 16 runs to an optimiser step, with the same adapter, dtype and optimiser, and both are
warmed up. The stock trainer gets whole conversations as rows, its fastest micro-batch and no
checkpointing.
"""

import os

# As in `reactune train`. It must be set before torch loads, and it helps both trainers.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import argparse
import ctypes
import gc
import json
import resource
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import datasets
import torch
from peft import LoraConfig
from random_model import SIZES, save_random_model
from transformers import PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from reactune import Config, load_config
from reactune.config.workdir import Workdir
from reactune.workflows.run import prepare_examples
from reactune_serve.base.progress import note
from reactune_serve.model.loading import silence_transformers
from reactune_train.cpu import keep_freed_memory
from reactune_train.data import load_tokenizer, prepare_data
from reactune_train.fit import build_trainer
from reactune_train.lora import choose_device_and_dtype, load_base
from reactune_train.settings import TrainSettings

ROOT = Path(__file__).parents[1]
RUNS_A_STEP = 16
POLICY = " Check every value against the result of a tool before you rely on it in an answer."

Row = dict[str, Any]


class Stopwatch(TrainerCallback):
    """This callback sums the time of the optimiser steps, without set-up and saving."""

    seconds = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        """Note when the step starts."""
        self._started = now()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Add the step's time to the total."""
        self.seconds += now() - self._started


def now() -> float:
    """Return the time in seconds, after the GPU has finished its queued work."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def release_memory() -> None:
    """Return freed memory to the system, so that it does not add to the next trainer's peak."""
    gc.collect()
    torch.cuda.empty_cache()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def timed(trainer: Any) -> dict[str, float]:
    """Train, and return the seconds spent in optimiser steps and the first loss."""
    stopwatch = Stopwatch()
    trainer.add_callback(stopwatch)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    # The losses nearly agree. The stock trainer also counts the newline after each stop token.
    return {"seconds": round(stopwatch.seconds, 2), "loss": trainer.state.log_history[0]["loss"]}


def run_stock(rows: list[Row], settings: TrainSettings, micro_batch: int, folder: Path) -> Row:
    """Time TRL's `SFTTrainer` on the rows, with the given micro-batch size."""
    release_memory()
    device, dtype = choose_device_and_dtype(settings)
    args = SFTConfig(
        output_dir=str(folder / "stock"),
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=min(RUNS_A_STEP, len(rows)) // micro_batch,
        num_train_epochs=1,
        assistant_only_loss=True,
        max_length=None,
        bf16=dtype == torch.bfloat16,
        gradient_checkpointing=False,
        optim="adamw_torch_fused",
        use_cpu=device == "cpu",
        dataloader_pin_memory=False,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    keys = ("role", "content")
    plain = [{"messages": [{k: m[k] for k in keys} for m in row["messages"]]} for row in rows]
    adapter = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules="all-linear")
    trainer = SFTTrainer(
        load_base(settings),
        args,
        train_dataset=datasets.Dataset.from_list(plain),
        peft_config=adapter,
    )
    return timed(trainer) | {"micro_batch": micro_batch}


def run_ours(rows: list[Row], settings: TrainSettings, folder: Path) -> Row:
    """Time Reactune's trainer on the rows, and return its token counts and GFLOPS too."""
    release_memory()
    path = folder / "rows.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    tokenizer = load_tokenizer(settings)
    data = prepare_data(path, tokenizer, settings)
    trainer = build_trainer(
        load_base(settings), tokenizer.tokenizer, data, settings, folder / "ours"
    )
    flops = sum(
        needed_flops(trainer.model, pack)
        for batch in trainer.get_train_dataloader()
        for pack in batch["packs"]
    )
    result = timed(trainer)
    return result | {
        "tokens": trainer.tokens_seen,
        "tokens_computed": trainer.tokens_computed,
        "gflops": round(flops / result["seconds"] / 1e9, 1),
    }


def needed_flops(model: Any, pack: Row) -> int:
    """Return the floating-point operations that training on one pack needs.

    A frozen weight costs one product forward and one backward. A trained weight costs a second
    product backward.
    """
    config, output = model.config, model.get_output_embeddings()
    layers = (m for m in model.modules() if isinstance(m, torch.nn.Linear) and m is not output)
    per_token = sum(m.weight.numel() * (6 if m.weight.requires_grad else 4) for m in layers)
    per_pair = 12 * config.num_hidden_layers * config.num_attention_heads * config.head_dim
    return (
        per_token * pack["input_ids"].numel()
        + per_pair * int((pack["position_ids"] + 1).sum())
        + 4 * output.weight.numel() * len(pack["target_positions"].unique())
    )


def matmul_gflops(settings: TrainSettings) -> float:
    """Return the machine's GFLOPS in the fastest of twenty large square matrix products."""
    device, dtype = choose_device_and_dtype(settings)
    size = 2048 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    times = []
    for _ in range(20):
        started = now()
        matrix @ matrix
        times.append(now() - started)
    return round(2 * size**3 / min(times) / 1e9, 1)


def with_prompt_of(length: int, rows: list[Row], tokenizer: Any) -> list[Row]:
    """Return the rows with their system prompt cut, or filled with text, to `length` tokens."""
    text = rows[0]["messages"][0]["content"] + POLICY * length
    tokens = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"][:length]
    system = {"role": "system", "content": tokenizer.decode(tokens)}
    return [row | {"messages": [system, *row["messages"][1:]]} for row in rows]


def speed_config(path: Path, steps: int, overrides: Sequence[str] = ()) -> Config:
    """Return the config for so many steps on whole ReAct runs, with their prompt and thoughts."""
    fixed = [
        f"collect.limit={RUNS_A_STEP * steps}",
        "format.terse=false",
        "format.prompt=keep",
        "format.thoughts=full",
        f"train.batch_runs={RUNS_A_STEP}",
        "train.dev_share=0",
    ]
    return load_config(path, [*fixed, *overrides])


def load_rows(config: Config, folder: Path) -> list[Row]:
    """Collect and format the config's runs in `folder`, and return the examples."""
    work = Workdir(config, folder)
    prepare_examples(config, work)
    return [json.loads(line) for line in work.examples.read_text(encoding="utf-8").splitlines()]


def compare(rows: list[Row], settings: TrainSettings, stock_tokens: int, folder: Path) -> Row:
    """Warm up and time both trainers. The stock trainer gets its fastest micro-batch."""
    is_on_gpu = choose_device_and_dtype(settings)[0] == "cuda"
    # A GPU compiles one kernel for each size of pack, so there the warm-up needs all the sizes.
    warm_up = run_ours(rows if is_on_gpu else rows[:2], settings, folder)
    ours = run_ours(rows, settings, folder) | {"warm_up_seconds": warm_up["seconds"]}
    run_stock(rows[:1], settings, 1, folder)
    length = ours["tokens"] / len(rows)
    sizes = [size for size in (1, 2, 4, 8, 16) if size == 1 or size * length <= stock_tokens]
    trials = {}
    if len(sizes) > 1:
        trials = {n: run_stock(rows[: sizes[-1]], settings, n, folder)["seconds"] for n in sizes}
    stock = run_stock(rows, settings, min(trials, key=trials.__getitem__, default=1), folder)
    return {"ours": ours, "stock": stock | {"trial_seconds": trials}}


def main() -> None:
    """Compare the trainers at each prompt length, and print the speed-ups."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--config", default=ROOT / "benchmarks" / "tables-react.yaml")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--prompts", type=int, nargs="+", default=[200, 650, 2000])
    parser.add_argument("--steps", type=int, default=1, help="optimiser steps to time")
    parser.add_argument("--pack-tokens", type=int, default=TrainSettings().pack_tokens)
    parser.add_argument("--stock-tokens", type=int, default=2500, help="the largest micro-batch")
    parser.add_argument("--random-model", choices=SIZES, help="needs no download")
    args = parser.parse_args()
    silence_transformers()
    keep_freed_memory()  # This too helps both trainers.
    datasets.disable_progress_bars()
    overrides = [f"train.pack_tokens={args.pack_tokens}", *args.set]
    config = speed_config(args.config, args.steps, overrides)
    settings, runs = config.train, {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = load_rows(config, folder)
        if args.random_model:
            texts = [POLICY, *(m["content"] for row in rows for m in row["messages"])]
            settings.model = save_random_model(args.random_model, texts, folder / "random")
        tokenizer = load_tokenizer(settings).tokenizer
        for length in args.prompts:
            sized = with_prompt_of(length, rows, tokenizer)
            runs[str(length)] = compare(sized, settings, args.stock_tokens, folder)
            note(f"{length}: {runs[str(length)]}")
    peak = matmul_gflops(settings)
    device_name = "cpu"
    if choose_device_and_dtype(settings)[0] == "cuda":
        device_name = torch.cuda.get_device_name()
    result = {
        "speedup": {
            k: round(r["stock"]["seconds"] / r["ours"]["seconds"], 2) for k, r in runs.items()
        },
        "matmul_share": {k: round(r["ours"]["gflops"] / peak, 2) for k, r in runs.items()},
        "matmul_gflops": peak,
        "peak_memory_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 2),
        "model": args.random_model or settings.model,
        "device": device_name,
        "runs": runs,
    }
    print(json.dumps(result, indent=None if args.json else 2))


if __name__ == "__main__":
    main()
