"""Runs a training job in this process, which may be one rank of several."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from transformers import EarlyStoppingCallback, PrinterCallback, TrainingArguments
from trl import DPOConfig, SFTConfig

from reactune_serve.base.progress import note
from reactune_serve.model.loading import quiet
from reactune_serve.model.manifest import TrainingSummary
from reactune_train.attention import enable_sharing
from reactune_train.data import Data, load_tokenizer, prepare
from reactune_train.job import Job
from reactune_train.lora import add_adapter, load_base, placement
from reactune_train.monitor import Monitor, last_checkpoint
from reactune_train.packing import Collator
from reactune_train.preference import PairTrainer, prepare_pairs
from reactune_train.save import write_folder
from reactune_train.settings import TrainSettings
from reactune_train.trainer import PackingTrainer

_LIBRARIES = ("reactune", "torch", "transformers", "peft", "trl")
_WARMUP_SHARE = 0.05
# transformers 5.23 renamed this argument.
_CHECKPOINTING = (
    "activation_checkpointing"
    if hasattr(TrainingArguments, "activation_checkpointing")
    else "gradient_checkpointing"
)


def fit(job: Job) -> None:
    quiet()
    settings = job.settings
    device, dtype = placement(settings)
    tokenizer = load_tokenizer(settings)
    data = (prepare_pairs if settings.method == "dpo" else prepare)(
        job.examples, tokenizer, settings
    )
    # TensorBoard's logs must outlive the checkpoints.
    os.environ.setdefault("TENSORBOARD_LOGGING_DIR", f"{job.output}-tensorboard")
    trainer = build_trainer(
        load_base(settings), tokenizer.tokenizer, data, settings, job.checkpoints
    )
    resumed = last_checkpoint(job.checkpoints)
    if trainer.is_world_process_zero():
        left_out = "".join(f", {n} {reason}" for reason, n in data.summary["dropped"].items())
        note(f"train: {len(data.train)} examples on {device}{left_out}.")
        if resumed:
            note(f"train: resuming from {resumed}.")
    monitor = Monitor(trainer, resumed)
    trainer.add_callback(monitor)
    trainer.train(resume_from_checkpoint=resumed and str(resumed))
    history = trainer.state.log_history
    counts: dict[str, Any] = data.summary | monitor.totals()
    summary = TrainingSummary(
        **counts,
        steps=trainer.state.global_step,
        stopped_early=trainer.state.global_step < trainer.state.max_steps,
        shared_prefixes=getattr(trainer.data_collator, "share_prefixes", False),
        device=torch.cuda.get_device_name() if device == "cuda" else "cpu",
        dtype=str(dtype).removeprefix("torch."),
        loss=[(log["step"], round(log["loss"], 4)) for log in history if "loss" in log],
        dev_loss=[
            (log["step"], round(log["eval_loss"], 4)) for log in history if "eval_loss" in log
        ],
        versions={name: version(name) for name in _LIBRARIES},
    )
    trainer.accelerator.wait_for_everyone()
    if trainer.is_world_process_zero():
        write_folder(job, trainer.accelerator.unwrap_model(trainer.model), tokenizer, summary)


def build_trainer(
    model: Any, tokenizer: Any, data: Data, settings: TrainSettings, checkpoints: Path
) -> Any:
    arguments = _arguments(settings, data, checkpoints)
    kind: Any
    if settings.method == "dpo":
        kind, options = PairTrainer, {"args": DPOConfig(**arguments)}
    else:
        inexact = enable_sharing(model, data.longest) if settings.share_prefixes else None
        if inexact:
            note(f"train: this model gets plain rows and no shared prefixes, because {inexact}.")
        collator = Collator(settings.pack_tokens, settings.share_prefixes and not inexact)
        args = SFTConfig(**arguments, dataset_kwargs={"skip_prepare_dataset": True})
        kind, options = PackingTrainer, {"args": args, "data_collator": collator}
    trainer = kind(
        model=add_adapter(model, settings),
        train_dataset=data.train,
        eval_dataset=data.dev,
        processing_class=tokenizer,
        callbacks=[EarlyStoppingCallback(settings.patience)] if settings.patience else [],
        **options,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def _arguments(settings: TrainSettings, data: Data, checkpoints: Path) -> dict[str, Any]:
    device, dtype = placement(settings)
    steps = len(data.train) * settings.epochs / settings.batch_runs
    return dict(
        output_dir=str(checkpoints),
        per_device_train_batch_size=settings.batch_runs // settings.processes,
        per_device_eval_batch_size=len(data.dev) if data.dev else 1,
        num_train_epochs=settings.epochs,
        learning_rate=settings.learning_rate,
        # A warm-up's first step has a rate of zero, which a short job cannot spare.
        warmup_steps=_WARMUP_SHARE if steps * _WARMUP_SHARE >= 1 else 0,
        optim="adamw_torch_fused",
        seed=settings.seed,
        data_seed=settings.seed,
        use_cpu=device == "cpu",
        bf16=dtype == torch.bfloat16,
        **{_CHECKPOINTING: settings.gradient_checkpointing},
        ddp_backend="gloo" if device == "cpu" and settings.processes > 1 else None,
        ddp_find_unused_parameters=False,
        ddp_broadcast_buffers=False,  # It would be a collective call in every forward pass.
        dataloader_pin_memory=False,
        remove_unused_columns=False,
        max_length=None,
        logging_steps=1,
        logging_nan_inf_filter=False,
        eval_strategy="steps" if data.dev else "no",
        eval_steps=settings.checkpoint_steps,
        save_steps=settings.checkpoint_steps,
        save_total_limit=2,
        load_best_model_at_end=bool(settings.patience),
        metric_for_best_model="eval_loss" if settings.patience else None,
        restore_callback_states_from_checkpoint=True,
        report_to=list(settings.report_to),
        disable_tqdm=True,
    )
