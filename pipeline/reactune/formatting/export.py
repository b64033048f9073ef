"""Writes runs for another trainer, or as a `datasets` folder with its card."""

import json
from importlib.metadata import version
from pathlib import Path

import yaml

from reactune.config.schema import Config
from reactune.curation.funnel import HEADINGS, funnel
from reactune.formatting import targets
from reactune.formatting.examples import write_examples
from reactune.store.manifest import read_summary, sidecar_path
from reactune_serve.base.atomic import atomic_folder, write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

TARGETS = {
    "trl": targets.trl,
    "llamafactory": targets.llamafactory,
    "openai": targets.openai,
    "datasets": targets.datasets,
}
_MADE_BY = "Exported by Reactune"


def export(runs: str | Path, output: str | Path, to: str, config: Config | None = None) -> Json:
    """Write `runs` in the form `to`, as the config's `format` section says. Returns the counts."""
    runs, output, config = Path(runs), Path(output), config or Config()
    if to not in TARGETS:
        raise InputError(f"There is no form {to!r} to export. Choose one of: {', '.join(TARGETS)}.")
    if runs.resolve().is_relative_to(output.resolve()):
        raise InputError(f"{output} holds the input. Choose another output, so that none is lost.")
    if to == "datasets":
        return _folder(runs, output, config)
    if output.is_dir():
        raise InputError(f"{output} is a folder. Name a file as the output.")
    summary = write_examples(runs, output, config, TARGETS[to])
    if to == "llamafactory":
        _register(output)
    return {key: value for key, value in summary.items() if key != "agent"}


def _register(output: Path) -> None:
    """LLaMA-Factory finds a file through the `dataset_info.json` of its folder."""
    path = output.with_name("dataset_info.json")
    columns = {"messages": "conversations", "system": "system", "tools": "tools"}
    entry = {"file_name": output.name, "formatting": "sharegpt", "columns": columns}
    try:
        known = json.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
        write_text(
            path, json.dumps(known | {output.stem: entry}, indent=2, ensure_ascii=False) + "\n"
        )
    except (ValueError, TypeError):
        raise InputError(f"{path} is not a JSON object. Fix it, or export elsewhere.") from None


def _folder(runs: Path, output: Path, config: Config) -> Json:
    card = output / "README.md"
    ours = card.is_file() and _MADE_BY.encode() in card.read_bytes()
    if output.exists() and not ours and (output.is_file() or any(output.iterdir())):
        raise InputError(f"{output} exists and is no earlier export. Name a new folder.")
    files = {
        "train": runs,
        "validation": sidecar_path(runs, "dev"),
        "test": sidecar_path(runs, "test"),
    }
    with atomic_folder(output / "data") as folder:
        splits = {
            name: write_examples(path, folder / f"{name}.jsonl", config, targets.datasets)
            for name, path in files.items()
            if name == "train" or path.exists()
        }
    write_text(card, _card(splits, read_summary(runs)))
    counts = {key: value for key, value in splits.pop("train").items() if key != "agent"}
    return counts | {name: summary["examples"] for name, summary in splits.items()}


def _card(splits: dict[str, Json], curation: Json | None) -> str:
    features = [{"name": name, "dtype": "string"} for name in ("id", "group")]
    features += [{"name": "messages", "list": "json"}, {"name": "tools", "dtype": "string"}]
    files = [{"split": name, "path": f"data/{name}.jsonl"} for name in splits]
    head = {
        "task_categories": ["text-generation"],
        "configs": [{"config_name": "default", "data_files": files}],
        "dataset_info": {"features": features},
    }
    sizes = [[name, f"{s['examples']:,}", f"{s['steps']:,}"] for name, s in splits.items()]
    parts = [
        f"---\n{yaml.safe_dump(head, sort_keys=False)}---\n\n# Agent runs",
        f"{_MADE_BY} {version('reactune')}, in the `{splits['train']['agent']['dialect']}` "
        "dialect. Train on the assistant messages whose `weight` is 1; the others are context. "
        "`tools` is JSON text. Rows of one `group` belong on one side of a split.",
        _table(("split", "rows", "steps to train on"), sizes),
    ]
    if curation and "kept" in curation:
        replaced = ", ".join(f"{n:,} {kind}" for kind, n in curation["redacted"].items()) or "none"
        parts += [
            "## Curation",
            _table(HEADINGS, funnel(curation)),
            f"Values redacted: {replaced}.",
        ]
    parts.append("Redaction does not find names or addresses. Read the rows before you share them.")
    return "\n\n".join(parts) + "\n"


def _table(headings: tuple[str, ...], rows: list[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        safe = ("".join(c if c.isalnum() or c in " ,_-" else " " for c in cell) for cell in cells)
        return f"| {' | '.join(safe)} |"

    return "\n".join(map(line, [list(headings), ["---"] * len(headings), *rows]))
