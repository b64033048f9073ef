"""Shows a training job's progress, and marks the checkpoints that were written completely."""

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

_COMPLETE_MARKER = "complete.json"
"""This file is written into a checkpoint last. It holds the job's totals up to that point."""
_MIN_SECONDS = 0.1


def last_checkpoint(folder: Path) -> Path | None:
    """Return the latest checkpoint in `folder` that was written completely, if there is one."""
    complete = [marker.parent for marker in folder.glob(f"checkpoint-*/{_COMPLETE_MARKER}")]
    return max(complete, key=_step_of, default=None)


def _step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


class Monitor(TrainerCallback):  # type: ignore[misc]
    """Follows a trainer, and counts its time and tokens across restarts."""

    def __init__(self, trainer: Any, resumed_from: Path | None) -> None:
        self._trainer = trainer
        self._earlier_totals: dict[str, float] = {}
        if resumed_from:
            self._earlier_totals = json.loads((resumed_from / _COMPLETE_MARKER).read_text())
        self._started_at = time.monotonic()
        self._display = ExitStack()
        self._meter: Meter | None = None

    def totals(self) -> dict[str, float]:
        """Return the seconds and tokens of the whole job, including the part before a resume."""
        ranks = self._trainer.args.world_size
        since_start = {
            "seconds": round(time.monotonic() - self._started_at, 1),
            "tokens": self._trainer.tokens_seen * ranks,
            "tokens_computed": self._trainer.tokens_computed * ranks,
        }
        return {key: value + self._earlier_totals.get(key, 0) for key, value in since_start.items()}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Start the clock and, in the main process, the progress display."""
        self._started_at = time.monotonic()
        if state.is_world_process_zero:
            self._meter = self._display.enter_context(
                meter("train", state.max_steps, state.global_step)
            )

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        """Show the latest loss, and stop training if it is not finite."""
        if not math.isfinite(logs.get("loss", 0)):
            raise ReactuneError("The loss is NaN or infinite. Lower train.learning_rate.")
        if not self._meter:
            return
        if "loss" in logs:
            totals = self.totals()
            rate = totals["tokens"] / max(totals["seconds"], _MIN_SECONDS)
            self._meter.advance(f"loss {logs['loss']:.3f}, {rate:,.0f} tokens/s")
        elif "eval_loss" in logs:
            note(f"train: dev loss {logs['eval_loss']:.4f} at step {state.global_step}")

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Mark the checkpoint as complete, once every rank has written its part."""
        self._trainer.accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            checkpoint = Path(args.output_dir) / f"checkpoint-{state.global_step}"
            write_text(checkpoint / _COMPLETE_MARKER, json.dumps(self.totals()))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Close the progress display."""
        self._display.close()
