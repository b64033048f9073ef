"""The training recipe. Importing this loads no torch."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class TrainSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """The instruct model to tune: a Hugging Face name or a folder."""
    start_from: Path | None = None
    """A model folder whose adapter is trained further. Its base, rank and template apply."""
    method: Literal["sft", "dpo"] = "sft"
    """`dpo` takes examples whose last turn has a `rejected` rival."""
    chat_template: str | None = None
    """A Jinja file that replaces the model's template, or `chatml-tools` for the bundled one."""
    rank: int = Field(default=16, ge=1)
    """LoRA rank."""
    alpha: float = Field(default=32, gt=0)
    """LoRA alpha."""
    target_modules: list[str] | Literal["all-linear"] = "all-linear"
    """The linear layers that get an adapter."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """The peak rate, reached after a short warm-up and then lowered linearly to zero."""
    epochs: float = Field(default=1, gt=0)
    """Passes over the examples."""
    batch_runs: int = Field(default=4, ge=1)
    """Whole runs in an optimiser step, over all processes."""
    pack_tokens: int = Field(default=3584, ge=1)
    """Tokens in one forward pass. It bounds memory and does not change the result."""
    max_run_tokens: int = Field(default=4096, ge=1)
    """The longest prompt plus reply."""
    too_long: Literal["cut", "drop"] = "cut"
    """Whether a longer run keeps the steps that fit, or is dropped."""
    thought_weight: float = Field(default=1, ge=0)
    """Loss weight of a thought's tokens."""
    action_weight: float = Field(default=1, gt=0)
    """Loss weight of the rest of a reply."""
    context_weight: float = Field(default=0, ge=0)
    """Loss weight of prompts and tool results. Above 0 only to reproduce other recipes."""
    general_data: Path | None = None
    """Chat JSONL to mix in against forgetting."""
    general_share: float = Field(default=0.1, gt=0, lt=1)
    """The share of rows that come from `general_data`."""
    dev_share: float = Field(default=0.03, ge=0, lt=1)
    """The share of tasks held back to measure dev loss, at most 64 rows."""
    checkpoint_steps: int = Field(default=50, ge=1)
    """Optimiser steps between checkpoints and dev measurements."""
    patience: int | None = Field(default=None, ge=1)
    """Stop after this many dev measurements without a gain, and keep the best checkpoint."""
    share_prefixes: bool = True
    """Compute each shared prefix once. Off, every sequence is a row of its own."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes CUDA where there is one."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` takes bfloat16 on a GPU that has it, else float32."""
    quantize: Literal["4bit"] | None = None
    """QLoRA. The merged model is still made from unquantised weights."""
    gradient_checkpointing: bool = False
    """Trade about a third more time for much less memory."""
    processes: int = Field(default=1, ge=1)
    """Data-parallel processes, one a card. It must divide `batch_runs`."""
    report_to: list[Literal["tensorboard", "wandb"]] = []
    """Where else to log the loss."""
    seed: int = 0
    """Seeds the adapter, the shuffle and the dev split."""
