"""Prepares the training and dev sets from a file of examples."""

import random
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow
from datasets import Dataset
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note, with_progress
from reactune_serve.model.folder import ModelFolder
from reactune_serve.model.loading import load
from reactune_serve.model.templates import stop_tokens, tool_parser
from reactune_train.examples import read_examples
from reactune_train.sequences import ExampleTokenizer
from reactune_train.settings import TOO_LONG, TrainSettings, run_token_limit
from reactune_train.template import BUNDLED, check_template, install_template, lacks_only_tools

_MAX_DEV_ROWS = 64
_ROWS_AT_ONCE = 16
_ROW = pyarrow.schema(
    {
        "group": pyarrow.string(),
        "tokens": pyarrow.list_(pyarrow.list_(pyarrow.int32())),
        "weights": pyarrow.list_(pyarrow.list_(pyarrow.float32())),
    }
)
"""A token takes eight bytes. Arrow is given no tools, since it would pad their keys with nulls."""


@dataclass
class TrainingData:
    """Holds the tokenized rows of a training job. Each row is one run, or one pair of replies."""

    train: Dataset
    dev: Dataset | None
    max_sequence_tokens: int
    """The length of the longest sequence in either set."""
    summary: Json
    """The counts of rows and of dropped examples, as fields of `TrainingSummary`."""
    unshared_sequences: int = 0
    """The number of sequences that are too long to share a forward pass with another."""


def load_tokenizer(
    settings: TrainSettings, examples: Path | None = None, *, native_tools: bool = False
) -> ExampleTokenizer:
    """Load the base model's tokenizer, with the chat template that training will use.

    A ChatML model with no syntax for tools gets the bundled template, if `examples` need one or
    `native_tools` is set. Its limit on tokens is `train.max_run_tokens`, or the model's own
    limit if that is lower.
    """
    tokenizer = load(AutoTokenizer, settings.model)
    template = settings.chat_template
    needs_tools = native_tools or _needs_tools(settings, examples)
    if not template and needs_tools and lacks_only_tools(tokenizer):
        note(f"train: the model's chat template has no tool calls, so {BUNDLED} is used.")
        template = BUNDLED
    install_template(tokenizer, template)
    config = load(AutoConfig, settings.model)
    try:
        generation_config = GenerationConfig.from_pretrained(settings.model)
    except OSError:
        generation_config = GenerationConfig.from_model_config(config)
    settings = settings.model_copy(update={"max_run_tokens": run_token_limit(settings, config)})
    return ExampleTokenizer(tokenizer, stop_tokens(tokenizer, generation_config), settings)


def _needs_tools(settings: TrainSettings, examples: Path | None) -> bool:
    """Return whether the examples have native tools, or the model to continue from had them."""
    if settings.start_from:
        template = ModelFolder.open(settings.start_from).tuned().template
        if template and tool_parser(template.read_text(encoding="utf-8")):
            return True
    return examples is not None and any(
        example.tools or any(message.tool_calls for message in example.messages)
        for example in read_examples(examples)
    )


def prepare_data(path: Path, tokenizer: ExampleTokenizer, settings: TrainSettings) -> TrainingData:
    """Tokenize a file of examples, hold back a dev set, and mix in any general data."""
    rng = random.Random(settings.seed)
    rows = _read_rows(path, tokenizer)
    train, dev = _split_off_dev(rows["group"].to_pylist(), settings.dev_share, rng)
    if settings.patience and not dev:
        raise InputError(
            "train.patience needs dev rows, and there are none. Raise train.dev_share."
        )
    summary = {"examples": len(train), "dev_examples": len(dev), "general_examples": 0}
    if settings.general_data:
        general = _read_rows(settings.general_data, tokenizer)
        wanted = round(len(train) * settings.general_share / (1 - settings.general_share))
        summary["general_examples"] = min(wanted, len(general))
        train += rng.sample(range(len(rows), len(rows) + len(general)), summary["general_examples"])
        rows = pyarrow.concat_tables([rows, general])
    lengths = [len(tokens) for index in train + dev for tokens in rows["tokens"][index]]
    # With no fingerprint, `datasets` would copy the table to compute one. Nothing is cached.
    dataset = Dataset(rows, fingerprint="rows")
    return TrainingData(
        train=dataset.select(train),
        dev=dataset.select(dev) if dev else None,
        max_sequence_tokens=max(lengths),
        summary=summary | tokenizer.losses(),
        unshared_sequences=sum(length > settings.pack_tokens for length in lengths),
    )


def _split_off_dev(
    group_of_row: list[str], dev_share: float, rng: random.Random
) -> tuple[list[int], list[int]]:
    """Return the indices of the training rows and of the dev rows. No group has rows in both."""
    groups = sorted(set(group_of_row))
    max_dev_groups = len(groups) * _MAX_DEV_ROWS / len(group_of_row)
    dev_group_count = int(min(len(groups) * dev_share, max_dev_groups))
    dev_groups = set(rng.sample(groups, dev_group_count))
    train = [index for index, group in enumerate(group_of_row) if group not in dev_groups]
    dev = [index for index, group in enumerate(group_of_row) if group in dev_groups]
    return train, dev


def _read_rows(path: Path, tokenizer: ExampleTokenizer) -> pyarrow.Table:
    """Return the tokenized runs. Only a few at a time are ever held as Python objects."""
    check_template(tokenizer.tokenizer, read_examples(path))
    rows = tokenizer.rows(with_progress("tokenize", read_examples(path)))
    batches = []
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        batches.append(pyarrow.RecordBatch.from_pylist(batch, _ROW))
    if batches:
        return pyarrow.Table.from_batches(batches)
    reasons = ", ".join(f"{count} {reason}" for reason, count in tokenizer.counts.items())
    fix = "See: reactune show"
    if TOO_LONG in tokenizer.counts:
        fix = (
            f"The limit is {tokenizer.max_tokens:,} tokens. Raise train.max_run_tokens if it is "
            "set, or choose a train.model with a longer context."
        )
    raise InputError(f"{path} has no example to train on ({reasons or 'it is empty'}). {fix}")
