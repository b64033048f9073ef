"""Writes the model folder and its model card."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch

from reactune_serve.base.atomic import atomic_folder
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.model.folder import (
    MANIFEST,
    PROBES,
    TEMPLATE,
    TRAINED_IDS,
    ModelFolder,
    Probes,
    TrainedIds,
)
from reactune_serve.model.manifest import Manifest, TrainingSummary
from reactune_train.examples import read_examples
from reactune_train.job import Job
from reactune_train.lora import load_unquantized_base, merge_adapter
from reactune_train.probes import choose_probes, log_probabilities
from reactune_train.sequences import ExampleTokenizer


def write_folder(
    job: Job, model: Any, tokenizer: ExampleTokenizer, summary: TrainingSummary
) -> None:
    """Write the model folder for a trained model. It appears complete, or not at all."""
    with atomic_folder(job.output) as folder:
        adapter = folder / "adapter"
        model.save_pretrained(adapter, save_embedding_layers=False, selected_adapters=["default"])
        (adapter / "README.md").unlink(missing_ok=True)  # PEFT writes an empty model card.

        note("train: merging the adapter, and scoring the steps that verify a server.")
        base = _on_device(load_unquantized_base(job.settings), model.device)
        probes = choose_probes(read_examples(job.examples), tokenizer)
        # Merging changes `base` in place, so its scores are taken first.
        for probe in probes:
            probe.base = log_probabilities(base, probe)
        merged = merge_adapter(base, adapter)
        for probe in probes:
            probe.tuned = log_probabilities(merged, probe)
        (folder / PROBES).write_text(Probes(probes=probes).model_dump_json(), encoding="utf-8")

        (folder / TRAINED_IDS).write_text(_list_ids(job).model_dump_json(), encoding="utf-8")

        note(f"train: writing {job.output}.")
        merged.save_pretrained(folder / "merged")
        tokenizer.tokenizer.save_pretrained(folder / "merged")
        (folder / TEMPLATE).write_text(tokenizer.tokenizer.chat_template, encoding="utf-8")

        manifest = _build_manifest(job, adapter, merged.config, summary)
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
        (folder / "README.md").write_text(_model_card(manifest), encoding="utf-8")


def _list_ids(job: Job) -> TrainedIds:
    ids = {example.id for example in read_examples(job.examples)}
    if job.settings.start_from:
        ids |= ModelFolder.open(job.settings.start_from).trained_ids() or set()
    return TrainedIds(ids=sorted(ids))


def _on_device(model: Any, device: torch.device) -> Any:
    """Move a model to the training device, or leave it on the CPU if it does not fit there."""
    torch.cuda.empty_cache()
    try:
        return model.to(device)
    except torch.OutOfMemoryError:
        note("train: the GPU cannot also hold the merged model, so the CPU does this, slowly.")
        return model.to("cpu")


def _build_manifest(
    job: Job, adapter: Path, model_config: Any, summary: TrainingSummary
) -> Manifest:
    with (adapter / "adapter_model.safetensors").open("rb") as weights:
        weights_hash = hashlib.file_digest(weights, "sha256").hexdigest()
    return Manifest(
        base_model=job.settings.model,
        weights_hash=weights_hash,
        rank=job.settings.rank,
        context_length=getattr(model_config.get_text_config(), "max_position_embeddings", None),
        agent=job.agent,
        recipe=job.recipe,
        training=summary,
    )


def _markdown_table(values: Json) -> str:
    lines = ["| | |", "|---|---|"]
    for key, value in values.items():
        lines.append(f"| {key} | `{json.dumps(value, ensure_ascii=False)}` |")
    return "\n".join(lines)


def _model_card(manifest: Manifest) -> str:
    training = manifest.training.model_dump(exclude={"loss"})
    agent = manifest.agent.model_dump(exclude={"prompts", "grounding"}, exclude_none=True)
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

{_markdown_table(manifest.recipe.data)}

{_markdown_table(agent)}

## Recipe

{_markdown_table(manifest.recipe.settings)}

## Training

{_markdown_table(training)}
"""
