"""Defines the `train` section of the settings. Importing this module loads no torch."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

TOO_LONG = "too_long"
"""The reason for a run that is dropped because of its length."""
CUT = "cut_at_a_step"
"""The reason for a run that is trained on only up to a step, because of its length."""
_MIN_ROWS_SEEN = 256
_MAX_EPOCHS = 3


class TrainSettings(BaseModel):
    """These settings say which model is tuned, and how."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """This instruct model is tuned. Give a Hugging Face name or a folder."""
    candidates: list[str] = []
    """If set, `reactune run` tries these models in the place of `train.model`, and keeps the
    smallest that passes on dev."""
    start_from: Path | None = None
    """The adapter in this model folder is trained further. Its base, rank and template apply."""
    method: Literal["sft", "dpo"] = "sft"
    """`sft` imitates the examples. `dpo` needs examples that also have a `rejected` last reply."""
    chat_template: str | None = None
    """This Jinja file replaces the model's template. `chatml-tools` names the bundled one."""
    rank: int = Field(default=16, ge=1)
    """This is the rank of the LoRA adapter. A higher rank gives it more weights to learn with."""
    alpha: float = Field(default=32, gt=0)
    """This is LoRA's alpha. The adapter's update is multiplied by `alpha` / `rank`."""
    target_modules: list[str] | Literal["all-linear"] = "all-linear"
    """These linear layers get an adapter."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """The learning rate rises to this value in a short warm-up, then falls linearly to zero."""
    epochs: float | None = Field(default=None, gt=0)
    """Training passes over the examples this many times. If unset, it makes one pass, or up to
    three if that is needed to see 256 examples."""
    batch_runs: int = Field(default=4, ge=1)
    """Each optimiser step takes this many whole runs, counted over all processes."""
    pack_tokens: int = Field(default=3584, ge=1)
    """One forward pass takes up to this many tokens. It limits memory, and changes no result."""
    max_run_tokens: int | None = Field(default=None, ge=1)
    """A prompt and its reply may have this many tokens. If unset, only the model limits them."""
    too_long: Literal["cut", "drop"] = "cut"
    """For a run that is too long, `cut` keeps the steps that fit, and `drop` drops it all."""
    thought_weight: float = Field(default=1, ge=0)
    """The tokens of a thought have this weight in the loss."""
    action_weight: float = Field(default=1, gt=0)
    """The other tokens of a reply have this weight in the loss."""
    context_weight: float = Field(default=0, ge=0)
    """Prompts and tool results have this weight in the loss. Raise it only to copy other work."""
    general_data: Path | None = None
    """This file of chat examples is mixed in, so that the model keeps its general skills."""
    general_share: float = Field(default=0.1, gt=0, lt=1)
    """This share of the rows comes from `general_data`."""
    dev_share: float = Field(default=0.03, ge=0, lt=1)
    """This share of the tasks is held back to measure the dev loss, up to about 64 rows."""
    checkpoint_steps: int = Field(default=50, ge=1)
    """A checkpoint is saved, and the dev loss is measured, after this many optimiser steps."""
    patience: int | None = Field(default=None, ge=1)
    """Stop after this many dev measurements without a gain, and keep the best checkpoint."""
    share_prefixes: bool = True
    """If true, a prefix that sequences share is computed once. If false, each is its own row."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Training runs on this device. `auto` takes a CUDA GPU if there is one."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Training uses this precision. `auto` takes bfloat16 on a GPU that has it, else float32."""
    quantize: Literal["4bit"] | None = None
    """`4bit` saves memory with QLoRA. The merged model is still made from unquantised weights."""
    gradient_checkpointing: bool = False
    """If true, training needs much less memory and takes about a third more time."""
    processes: int = Field(default=1, ge=1)
    """This many processes train in parallel, one for each GPU. It must divide `batch_runs`."""
    report_to: list[Literal["tensorboard", "wandb"]] = []
    """The loss is also logged to these tools."""
    seed: int = 0
    """This seeds the adapter's first weights, the order of the rows and the dev split."""


def count_epochs(settings: TrainSettings, row_count: float) -> float:
    """Return `train.epochs`, or else the number of passes that suits so many examples."""
    return settings.epochs or round(min(max(_MIN_ROWS_SEEN / row_count, 1), _MAX_EPOCHS), 2)


def run_token_limit(settings: TrainSettings, model_config: Any) -> int | None:
    """Return the lower of `train.max_run_tokens` and the model's limit, or None without either."""
    model_limit = getattr(model_config.get_text_config(), "max_position_embeddings", None)
    return min(filter(None, (settings.max_run_tokens, model_limit)), default=None)
