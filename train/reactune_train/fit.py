"""Runs a training job in this process, which may be one rank of several."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from transformers import EarlyStoppingCallback, PrinterCallback, TrainingArguments
from trl import DPOConfig, SFTConfig

from reactune_serve.base.progress import note
from reactune_serve.model.loading import silence_transformers
from reactune_serve.model.manifest import TrainingSummary
from reactune_train.attention import enable_sharing
from reactune_train.cpu import keep_freed_memory
from reactune_train.data import TrainingData, load_tokenizer, prepare_data
from reactune_train.job import Job
from reactune_train.lora import add_adapter, choose_device_and_dtype, load_base
from reactune_train.monitor import Monitor, last_checkpoint
from reactune_train.packing import Collator
from reactune_train.preference import PairTrainer, prepare_pairs
from reactune_train.save import write_folder
from reactune_train.settings import TrainSettings, count_epochs
from reactune_train.trainer import PackingTrainer

_LIBRARIES = ("reactune", "torch", "transformers", "peft", "trl")
_WARMUP_SHARE = 0.05
_CHECKPOINTS_KEPT = 2
_LOSS_DECIMALS = 4


def fit(job: Job) -> None:
    """Train an adapter, from the job's last checkpoint if it has one, and write the model folder.

    Every rank calls this, but only the main process prints progress and writes the folder.
    """
    silence_transformers()
    settings = job.settings
    device, dtype = choose_device_and_dtype(settings)
    if device == "cpu":
        keep_freed_memory()
    tokenizer = load_tokenizer(settings, job.examples)
    if settings.method == "dpo":
        data = prepare_pairs(job.examples, tokenizer, settings)
    else:
        data = prepare_data(job.examples, tokenizer, settings)
    # TensorBoard's logs must outlive the checkpoints.
    os.environ.setdefault("TENSORBOARD_LOGGING_DIR", f"{job.output}-tensorboard")
    trainer = build_trainer(
        load_base(settings), tokenizer.tokenizer, data, settings, job.checkpoints
    )
    checkpoint = last_checkpoint(job.checkpoints)
    if trainer.is_world_process_zero():
        _announce_start(data, trainer.args.num_train_epochs, device, checkpoint)
        _announce_lengths(data, tokenizer.max_tokens, settings.pack_tokens)
        if settings.method == "dpo":
            note(
                "train: DPO shares no prefix and ignores train.pack_tokens. To save memory, "
                "lower train.batch_runs."
            )
    monitor = Monitor(trainer, checkpoint)
    trainer.add_callback(monitor)
    trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    summary = _summarize(trainer, data.summary | monitor.totals(), device, dtype)
    summary.longest_tokens = data.max_sequence_tokens
    trainer.accelerator.wait_for_everyone()
    if trainer.is_world_process_zero():
        write_folder(job, trainer.accelerator.unwrap_model(trainer.model), tokenizer, summary)


def build_trainer(
    model: Any, tokenizer: Any, data: TrainingData, settings: TrainSettings, checkpoints: Path
) -> Any:
    """Add an adapter to `model`, and return the trainer for `settings.method`."""
    arguments = _training_arguments(settings, data, checkpoints)
    trainer_type: Any
    if settings.method == "dpo":
        trainer_type = PairTrainer
        options = {"args": DPOConfig(**arguments)}
    else:
        trainer_type = PackingTrainer
        collator = Collator(settings.pack_tokens, _try_to_share_prefixes(model, data, settings))
        args = SFTConfig(**arguments, dataset_kwargs={"skip_prepare_dataset": True})
        options = {"args": args, "data_collator": collator}
    callbacks = []
    if settings.patience:
        callbacks.append(EarlyStoppingCallback(settings.patience))
    trainer = trainer_type(
        model=add_adapter(model, settings),
        train_dataset=data.train,
        eval_dataset=data.dev,
        processing_class=tokenizer,
        callbacks=callbacks,
        **options,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def _try_to_share_prefixes(model: Any, data: TrainingData, settings: TrainSettings) -> bool:
    """Switch the model to shared prefixes if they are wanted and exact, and say whether it did."""
    if not settings.share_prefixes:
        return False
    if reason := enable_sharing(model, data.max_sequence_tokens):
        note(f"train: this model gets plain rows and no shared prefixes, because {reason}.")
        return False
    return True


def _training_arguments(
    settings: TrainSettings, data: TrainingData, checkpoints: Path
) -> dict[str, Any]:
    """Return the `TrainingArguments` that supervised and preference training have in common."""
    device, dtype = choose_device_and_dtype(settings)
    arguments: dict[str, Any] = {
        "output_dir": str(checkpoints),
        "per_device_train_batch_size": settings.batch_runs // settings.processes,
        "per_device_eval_batch_size": 1,
        "num_train_epochs": count_epochs(settings, len(data.train)),
        "learning_rate": settings.learning_rate,
        "warmup_steps": _warmup_share(settings, len(data.train)),
        "optim": "adamw_torch_fused",
        "seed": settings.seed,
        "data_seed": settings.seed,
        "use_cpu": device == "cpu",
        "bf16": dtype == torch.bfloat16,
        "ddp_backend": None,
        "ddp_find_unused_parameters": False,
        "ddp_broadcast_buffers": False,  # It would be a collective call in every forward pass.
        "dataloader_pin_memory": False,
        "remove_unused_columns": False,
        "max_length": None,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "eval_strategy": "no",
        "eval_steps": settings.checkpoint_steps,
        "save_steps": settings.checkpoint_steps,
        "save_total_limit": _CHECKPOINTS_KEPT,
        "load_best_model_at_end": False,
        "metric_for_best_model": None,
        "restore_callback_states_from_checkpoint": True,
        "report_to": list(settings.report_to),
        "disable_tqdm": True,
    }
    if data.dev:
        arguments.update(eval_strategy="steps", per_device_eval_batch_size=len(data.dev))
    if settings.patience:
        arguments.update(load_best_model_at_end=True, metric_for_best_model="eval_loss")
    if device == "cpu" and settings.processes > 1:
        arguments["ddp_backend"] = "gloo"
    if hasattr(TrainingArguments, "activation_checkpointing"):  # Its name from transformers 5.23.
        arguments["activation_checkpointing"] = settings.gradient_checkpointing
    else:
        arguments["gradient_checkpointing"] = settings.gradient_checkpointing
    return arguments


def _warmup_share(settings: TrainSettings, row_count: int) -> float:
    steps = row_count * count_epochs(settings, row_count) / settings.batch_runs
    if steps * _WARMUP_SHARE < 1:
        return 0  # A warm-up's first step has a learning rate of zero. A short job needs that step.
    return _WARMUP_SHARE


def _announce_start(
    data: TrainingData, epochs: float, device: str, checkpoint: Path | None
) -> None:
    reasons = data.summary["dropped"].items()
    dropped = "".join(f", {count} dropped as {reason}" for reason, count in reasons)
    note(f"train: {len(data.train)} examples on {device}{dropped}.")
    if epochs != 1:
        note(f"train: {epochs:g} passes over them.")
    if checkpoint:
        note(f"train: resuming from {checkpoint}.")


def _announce_lengths(data: TrainingData, max_tokens: int, pack_tokens: int) -> None:
    if cut := data.summary["cut"]:
        note(
            f"train: {cut} runs are trained on only up to their last step within {max_tokens:,} "
            "tokens, which is train.max_run_tokens or the model's limit."
        )
    if data.unshared_sequences:
        note(
            f"train: {data.unshared_sequences} sequences of up to {data.max_sequence_tokens:,} "
            f"tokens are longer than train.pack_tokens ({pack_tokens:,}). Each is trained whole in "
            "a pass of its own, which takes more memory and shares no prefix."
        )


def _summarize(
    trainer: Any, counts: dict[str, Any], device: str, dtype: torch.dtype
) -> TrainingSummary:
    state = trainer.state
    return TrainingSummary(
        **counts,
        epochs=trainer.args.num_train_epochs,
        steps=state.global_step,
        stopped_early=state.global_step < state.max_steps,
        shared_prefixes=getattr(trainer.data_collator, "share_prefixes", False),
        device=torch.cuda.get_device_name() if device == "cuda" else "cpu",
        dtype=str(dtype).removeprefix("torch."),
        loss=_loss_curve(state.log_history, "loss"),
        dev_loss=_loss_curve(state.log_history, "eval_loss"),
        versions={name: version(name) for name in _LIBRARIES},
    )


def _loss_curve(logs: list[dict[str, Any]], key: str) -> list[tuple[int, float | None]]:
    return [(log["step"], round(log[key], _LOSS_DECIMALS)) for log in logs if key in log]
