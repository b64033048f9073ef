"""Shows a training job's progress, and marks the checkpoints that were written whole."""

import json
import math
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from reactune_serve.base.atomic import write_text
from reactune_serve.base.errors import ReactuneError
from reactune_serve.base.progress import Meter, meter, note

_MARK = "complete.json"


def last_checkpoint(folder: Path) -> Path | None:
    complete = [mark.parent for mark in folder.glob(f"checkpoint-*/{_MARK}")]
    return max(complete, key=lambda path: int(path.name.rpartition("-")[2]), default=None)


class Monitor(TrainerCallback):  # type: ignore[misc]
    def __init__(self, trainer: Any, resumed: Path | None) -> None:
        self._trainer = trainer
        self._before = json.loads((resumed / _MARK).read_text()) if resumed else {}
        self._started = time.monotonic()
        self._shown = ExitStack()
        self._meter: Meter | None = None

    def totals(self) -> dict[str, float]:
        """Over the whole job, the part before a resume included."""
        ranks = self._trainer.args.world_size
        now = {
            "seconds": round(time.monotonic() - self._started, 1),
            "tokens": self._trainer.tokens_seen * ranks,
            "tokens_computed": self._trainer.tokens_computed * ranks,
        }
        return {key: value + self._before.get(key, 0) for key, value in now.items()}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._started = time.monotonic()
        if state.is_world_process_zero:
            self._meter = self._shown.enter_context(
                meter("train", state.max_steps, state.global_step)
            )

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            raise ReactuneError("The loss stopped being a number. Lower train.learning_rate.")
        if self._meter and "loss" in logs:
            totals = self.totals()
            rate = totals["tokens"] / max(totals["seconds"], 0.1)
            self._meter.advance(f"loss {logs['loss']:.3f}, {rate:,.0f} tokens/s")
        elif self._meter and "eval_loss" in logs:
            note(f"train: dev loss {logs['eval_loss']:.4f} at step {state.global_step}")

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer.accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            mark = Path(args.output_dir) / f"checkpoint-{state.global_step}" / _MARK
            write_text(mark, json.dumps(self.totals()))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._shown.close()
