"""Writes runs for another trainer, or as a folder for Hugging Face `datasets`."""

import json
from pathlib import Path

from reactune.config.schema import Config
from reactune.formatting import targets
from reactune.formatting.dataset_card import EXPORT_MARKER, dataset_card
from reactune.formatting.examples import write_examples
from reactune.store.manifest import read_summary, run_if_stale, sidecar_path
from reactune_serve.base.atomic import atomic_folder, write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

TARGETS = {
    "trl": targets.to_trl,
    "llamafactory": targets.to_llamafactory,
    "openai": targets.to_openai,
    "datasets": targets.to_datasets,
}


def export(runs: str | Path, output: str | Path, to: str, config: Config | None = None) -> Json:
    """Write `runs` in the format `to`, as the config's `format` section says. Return the counts."""
    runs, output, config = Path(runs), Path(output), config or Config()
    if to not in TARGETS:
        raise InputError(f"There is no form {to!r} to export. Choose one of: {', '.join(TARGETS)}.")
    if runs.resolve().is_relative_to(output.resolve()):
        raise InputError(f"{output} holds the input. Choose another output, so that none is lost.")
    if to == "datasets":
        return _export_dataset(runs, output, config)
    if output.is_dir():
        raise InputError(f"{output} is a folder. Name a file as the output.")
    # The manifest says what the export was made from, so that `reactune forget` can name it.
    summary = run_if_stale(
        output,
        [runs],
        {"stage": "export", "to": to},
        lambda: _counts(write_examples(runs, output, config, TARGETS[to])),
        always=True,
    )
    if to == "llamafactory":
        _register_with_llamafactory(output)
    return summary


def _counts(summary: Json) -> Json:
    return {key: value for key, value in summary.items() if key != "agent"}


def _register_with_llamafactory(output: Path) -> None:
    """Add `output` to the `dataset_info.json` of its folder, where LLaMA-Factory looks for it."""
    path = output.with_name("dataset_info.json")
    columns = {"messages": "conversations", "system": "system", "tools": "tools"}
    entry = {"file_name": output.name, "formatting": "sharegpt", "columns": columns}
    try:
        datasets = {}
        if path.exists():
            datasets = json.loads(path.read_text(encoding="utf-8-sig"))
        datasets = datasets | {output.stem: entry}
        write_text(path, json.dumps(datasets, indent=2, ensure_ascii=False) + "\n")
    except (ValueError, TypeError):
        raise InputError(f"{path} is not a JSON object. Fix it, or export elsewhere.") from None


def _export_dataset(runs: Path, output: Path, config: Config) -> Json:
    readme = output / "README.md"
    is_earlier_export = readme.is_file() and EXPORT_MARKER.encode() in readme.read_bytes()
    if output.exists() and not is_earlier_export and (output.is_file() or any(output.iterdir())):
        raise InputError(f"{output} exists and is no earlier export. Name a new folder.")
    split_files = {
        "train": runs,
        "validation": sidecar_path(runs, "dev"),
        "test": sidecar_path(runs, "test"),
    }
    summaries = {}
    with atomic_folder(output / "data") as folder:
        for split, path in split_files.items():
            if split == "train" or path.exists():
                split_output = folder / f"{split}.jsonl"
                summaries[split] = write_examples(path, split_output, config, targets.to_datasets)
    write_text(readme, dataset_card(summaries, read_summary(runs)))
    counts = _counts(summaries.pop("train"))
    return counts | {split: summary["examples"] for split, summary in summaries.items()}
