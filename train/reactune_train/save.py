"""Writes the model folder and its model card."""

import hashlib
import json
from typing import Any

from reactune_serve.base.atomic import atomic_folder
from reactune_serve.base.json_values import Json
from reactune_serve.model.folder import MANIFEST, PROBES, TEMPLATE, Probes
from reactune_serve.model.manifest import (
    Manifest,
    TrainingSummary,
)
from reactune_train.examples import read_examples
from reactune_train.job import Job
from reactune_train.lora import fresh_base, merge
from reactune_train.probes import choose_probes, log_probabilities
from reactune_train.sequences import Tokenizer


def write_folder(job: Job, model: Any, reader: Tokenizer, summary: TrainingSummary) -> None:
    with atomic_folder(job.output) as folder:
        model.save_pretrained(
            folder / "adapter", save_embedding_layers=False, selected_adapters=["default"]
        )
        (folder / "adapter" / "README.md").unlink(missing_ok=True)  # PEFT's blank form.
        base, probes = fresh_base(job.settings), choose_probes(read_examples(job.examples), reader)
        for probe in probes:
            probe.base = log_probabilities(base, probe)
        merged, tokenizer = merge(base, folder / "adapter"), reader.tokenizer
        for probe in probes:
            probe.tuned = log_probabilities(merged, probe)
        (folder / PROBES).write_text(Probes(probes=probes).model_dump_json(), encoding="utf-8")
        merged.save_pretrained(folder / "merged")
        tokenizer.save_pretrained(folder / "merged")
        (folder / TEMPLATE).write_text(tokenizer.chat_template, encoding="utf-8")
        with (folder / "adapter" / "adapter_model.safetensors").open("rb") as weights:
            weights_hash = hashlib.file_digest(weights, "sha256").hexdigest()
        manifest = Manifest(
            base_model=job.settings.model,
            weights_hash=weights_hash,
            rank=job.settings.rank,
            context_length=getattr(
                merged.config.get_text_config(), "max_position_embeddings", None
            ),
            agent=job.agent,
            recipe=job.recipe,
            training=summary,
        )
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
        (folder / "README.md").write_text(_card(manifest), encoding="utf-8")


def _card(manifest: Manifest) -> str:
    def table(rows: Json) -> str:
        cells = (
            f"| {key} | `{json.dumps(value, ensure_ascii=False)}` |" for key, value in rows.items()
        )
        return "\n".join(["| | |", "|---|---|", *cells])

    training = manifest.training.model_dump(exclude={"loss"})
    agent = manifest.agent.model_dump(exclude={"prompts"}, exclude_none=True)
    return f"""---
base_model: {json.dumps(manifest.base_model)}
library_name: peft
tags: [lora, sft, react, reactune]
---

# A ReAct student of {manifest.base_model}

`adapter/` holds the LoRA adapter and `merged/` the model with it merged in. Serve either with
`chat_template.jinja`, as `reactune serve` does. The base model's licence applies.

## Data

SHA-256 of each file:

{table(manifest.recipe.data)}

{table(agent)}

## Recipe

{table(manifest.recipe.settings)}

## Training

{table(training)}
"""
