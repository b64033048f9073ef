"""TRL's `DPOTrainer`, on pairs that are tokenized as a server will render them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from datasets import Dataset
from trl import DPOTrainer

from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_train.data import Data
from reactune_train.examples import Example, read_examples
from reactune_train.sequences import Tokenizer, TokenSequence
from reactune_train.settings import TrainSettings


class PairTrainer(DPOTrainer):  # type: ignore[misc]
    tokens_seen = tokens_computed = 0

    def _prepare_dataset(self, dataset: Dataset, *_: Any, **__: Any) -> Dataset:
        return dataset

    def training_step(self, model: Any, inputs: Json, *args: Any, **kwargs: Any) -> Any:
        self.tokens_seen += int(inputs["attention_mask"].sum())
        self.tokens_computed += inputs["input_ids"].numel()
        return super().training_step(model, inputs, *args, **kwargs)


def prepare_pairs(path: Path, tokenizer: Tokenizer, settings: TrainSettings) -> Data:
    if settings.patience:
        raise InputError("train.method=dpo holds no rows back. Set train.patience=null.")
    rows = [row for example in read_examples(path) for row in _pair(example, tokenizer)]
    if not rows:
        raise InputError(
            f'{path} has no pair to train on. Give examples a "rejected" reply, as '
            "`reactune improve` does, or set train.method=sft."
        )
    summary = {"examples": len(rows), "dev_examples": 0, "dropped": dict(tokenizer.counts)}
    return Data(Dataset.from_list(rows), None, tokenizer.longest, summary)


def _pair(example: Example, tokenizer: Tokenizer) -> Iterator[Json]:
    if example.rejected is None:
        tokenizer.counts["no_rival"] += 1
        return
    history = [message.model_copy(update={"weight": 0}) for message in example.messages[:-1]]
    steps: list[tuple[list[int], TokenSequence]] = []
    for last in (example.messages[-1], example.rejected):
        side = example.model_copy(update={"messages": [*history, last]})
        if not tokenizer.sequences(side):  # It counts the reason.
            return
        steps += tokenizer.steps(side)
    (prompt, chosen), (_, rejected) = steps
    yield {"prompt_ids": prompt, "chosen_ids": chosen.tokens, "rejected_ids": rejected.tokens}
