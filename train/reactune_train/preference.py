"""Trains on pairs of a better and a worse reply, tokenized as a server will render them."""

from pathlib import Path
from typing import Any

from datasets import Dataset
from trl import DPOTrainer

from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_train.data import TrainingData
from reactune_train.examples import Example, read_examples
from reactune_train.sequences import ExampleTokenizer, TokenSequence
from reactune_train.settings import TrainSettings


class PairTrainer(DPOTrainer):  # type: ignore[misc]
    """Adapts TRL's `DPOTrainer` to pairs that are tokenized already."""

    tokens_seen = 0
    """The tokens on this rank, without padding."""
    tokens_computed = 0
    """The tokens on this rank, with padding."""

    def _prepare_dataset(self, dataset: Dataset, *_: Any, **__: Any) -> Dataset:
        return dataset

    def training_step(self, model: Any, inputs: Json, *args: Any, **kwargs: Any) -> Any:
        """Count the batch's tokens, and train on it."""
        self.tokens_seen += int(inputs["attention_mask"].sum())
        self.tokens_computed += inputs["input_ids"].numel()
        return super().training_step(model, inputs, *args, **kwargs)


def prepare_pairs(path: Path, tokenizer: ExampleTokenizer, settings: TrainSettings) -> TrainingData:
    """Tokenize the examples that have a `rejected` reply. None is held back as a dev set."""
    if settings.patience:
        raise InputError("train.method=dpo holds no rows back. Set train.patience=null.")
    rows = []
    for example in read_examples(path):
        if row := _tokenize_pair(example, tokenizer):
            rows.append(row)
    if not rows:
        raise InputError(
            f'{path} has no pair to train on. Give examples a "rejected" reply, as '
            "`reactune improve` does, or set train.method=sft."
        )
    summary = {"examples": len(rows), "dev_examples": 0} | tokenizer.losses()
    return TrainingData(Dataset.from_list(rows), None, max(map(_longer_side, rows)), summary)


def _longer_side(row: Json) -> int:
    return len(row["prompt_ids"]) + max(len(row["chosen_ids"]), len(row["rejected_ids"]))


def _tokenize_pair(example: Example, tokenizer: ExampleTokenizer) -> Json | None:
    """Return the dataset row for an example, or count why it has none and return None."""
    if example.rejected is None:
        tokenizer.counts["no_rival"] += 1
        return None
    history = [message.model_copy(update={"weight": 0}) for message in example.messages[:-1]]
    steps: list[tuple[list[int], TokenSequence]] = []
    for reply in (example.messages[-1], example.rejected):
        variant = example.model_copy(update={"messages": [*history, reply]})
        if not tokenizer.sequences(variant):  # The tokenizer has counted the reason.
            return None
        steps += tokenizer.steps(variant)
    (prompt, chosen), (_, rejected) = steps
    return {"prompt_ids": prompt, "chosen_ids": chosen.tokens, "rejected_ids": rejected.tokens}
