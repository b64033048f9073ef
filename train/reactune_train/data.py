"""Prepares the training and dev sets from a file of examples."""

import random
from dataclasses import dataclass
from pathlib import Path

from datasets import Dataset
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import counting
from reactune_serve.model.loading import load
from reactune_serve.model.templates import stop_tokens
from reactune_train.examples import read_examples
from reactune_train.sequences import Tokenizer
from reactune_train.settings import TrainSettings
from reactune_train.template import check_template, install_template

_MAX_DEV_ROWS = 64


@dataclass
class Data:
    train: Dataset
    dev: Dataset | None
    longest: int
    summary: Json


def load_tokenizer(settings: TrainSettings) -> Tokenizer:
    tokenizer = load(AutoTokenizer, settings.model)
    install_template(tokenizer, settings.chat_template)
    config = load(AutoConfig, settings.model)
    try:
        generation = GenerationConfig.from_pretrained(settings.model)
    except OSError:
        generation = GenerationConfig.from_model_config(config)
    fits = getattr(config.get_text_config(), "max_position_embeddings", settings.max_run_tokens)
    bounded = settings.model_copy(update={"max_run_tokens": min(fits, settings.max_run_tokens)})
    return Tokenizer(tokenizer, stop_tokens(tokenizer, generation), bounded)


def prepare(path: Path, tokenizer: Tokenizer, settings: TrainSettings) -> Data:
    rows = _rows(path, tokenizer)
    rng = random.Random(settings.seed)
    groups = sorted({row["group"] for row in rows})
    wanted = min(len(groups) * settings.dev_share, len(groups) * _MAX_DEV_ROWS / len(rows))
    held = set(rng.sample(groups, int(wanted)))
    dev = [row for row in rows if row["group"] in held]
    train = [row for row in rows if row["group"] not in held]
    if settings.patience and not dev:
        raise InputError(
            "train.patience needs dev rows, and there are none. Raise train.dev_share."
        )
    summary = {"examples": len(train), "dev_examples": len(dev), "general_examples": 0}
    if settings.general_data:
        general = _rows(settings.general_data, tokenizer)
        count = round(len(train) * settings.general_share / (1 - settings.general_share))
        summary["general_examples"] = min(count, len(general))
        train += rng.sample(general, summary["general_examples"])
    longest = max(len(tokens) for row in train + dev for tokens in row["tokens"])
    # Only token ids reach Arrow, which would give every tool the other tools' keys as nulls.
    return Data(
        Dataset.from_list(train),
        Dataset.from_list(dev) if dev else None,
        longest,
        {**summary, "dropped": dict(tokenizer.counts)},
    )


def _rows(path: Path, tokenizer: Tokenizer) -> list[Json]:
    examples = list(read_examples(path))
    check_template(tokenizer.tokenizer, examples)
    rows = list(tokenizer.rows(counting("tokenize", examples)))
    if not rows:
        reasons = ", ".join(f"{count} {reason}" for reason, count in tokenizer.counts.items())
        fix = "Raise train.max_run_tokens." if "too_long" in reasons else "See: reactune show"
        raise InputError(f"{path} has no example to train on ({reasons or 'it is empty'}). {fix}")
    return rows
