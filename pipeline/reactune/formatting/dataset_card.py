"""Writes the README of an exported dataset, which Hugging Face calls its dataset card."""

import re
from collections.abc import Sequence
from importlib.metadata import version

import yaml

from reactune.curation.funnel import HEADINGS, funnel_rows
from reactune_serve.base.json_values import Json

EXPORT_MARKER = "Exported by Reactune"
"""A later export may overwrite a folder whose README has this text."""

_UNSAFE_IN_CELL = re.compile(r"[^\w ,-]")


def dataset_card(splits: dict[str, Json], curation: Json | None) -> str:
    """Return the README, from the formatting summary of each split and the curation summary."""
    dialect = splits["train"]["agent"]["dialect"]
    sizes = [
        [name, f"{summary['examples']:,}", f"{summary['steps']:,}"]
        for name, summary in splits.items()
    ]
    parts = [
        f"---\n{_front_matter(list(splits))}---\n\n# Agent runs",
        f"{EXPORT_MARKER} {version('reactune')}, in the `{dialect}` "
        "dialect. Train on the assistant messages whose `weight` is 1; the others are context. "
        "`tools` is JSON text. Rows of one `group` belong on one side of a split.",
        _table(("split", "rows", "steps to train on"), sizes),
    ]
    if curation and "kept" in curation:
        redacted = ", ".join(f"{count:,} {kind}" for kind, count in curation["redacted"].items())
        parts += [
            "## Curation",
            _table(HEADINGS, funnel_rows(curation)),
            f"Values redacted: {redacted or 'none'}.",
        ]
    parts.append("Redaction does not find names or addresses. Read the rows before you share them.")
    return "\n\n".join(parts) + "\n"


def _front_matter(split_names: list[str]) -> str:
    """Return the YAML from which `datasets` learns the files and the types of their columns."""
    features = [
        {"name": "id", "dtype": "string"},
        {"name": "group", "dtype": "string"},
        {"name": "messages", "list": "json"},
        {"name": "tools", "dtype": "string"},
    ]
    files = [{"split": name, "path": f"data/{name}.jsonl"} for name in split_names]
    metadata = {
        "task_categories": ["text-generation"],
        "configs": [{"config_name": "default", "data_files": files}],
        "dataset_info": {"features": features},
    }
    return yaml.safe_dump(metadata, sort_keys=False)


def _table(headings: Sequence[str], rows: list[list[str]]) -> str:
    separator = ["---"] * len(headings)
    return "\n".join(map(_table_row, [headings, separator, *rows]))


def _table_row(cells: Sequence[str]) -> str:
    safe_cells = [_UNSAFE_IN_CELL.sub(" ", cell) for cell in cells]
    return f"| {' | '.join(safe_cells)} |"
