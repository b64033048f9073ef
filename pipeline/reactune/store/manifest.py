"""Records what an output was made from, so that a rerun can skip it."""

import hashlib
import json
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

from reactune.store.text import open_bytes
from reactune_serve.base.atomic import remove_orphans, write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.versioned import (
    DamagedFileError,
    read_versioned_json,
)


def file_hash(path: Path) -> str:
    with open_bytes(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def manifest_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.manifest.json")


def read_summary(output: Path) -> Json | None:
    """What the stage that wrote `output` reported, unless the file has changed since."""
    manifest = _current_manifest(output)
    return manifest["summary"] if manifest else None


def written_summary(output: Path) -> Json | None:
    """The same, even if the file has been edited since."""
    manifest = _manifest(output)
    return manifest["summary"] if manifest else None


def sidecar_path(output: Path, name: str) -> Path:
    return output.with_name(f"{output.name}.{name}.jsonl")


def run_if_stale(
    output: Path,
    inputs: Sequence[Path],
    settings: Json,
    make: Callable[[], Json],
    *,
    always: bool = False,
) -> Json:
    """Call `make`, which writes `output` and returns a summary, unless that is already done.

    `always` is for work that depends on something which cannot be hashed.
    """
    if output.resolve() in [path.resolve() for path in inputs]:
        raise InputError(f"{output} is also an input. Choose another output, so that none is lost.")
    if output.is_dir():
        raise InputError(f"{output} is a folder. Name a file as the output.")
    recipe = {
        "inputs": [{"name": path.name, "sha256": file_hash(path)} for path in inputs],
        "settings": settings,
        "reactune": version("reactune"),
    }
    remove_orphans(output)
    manifest = _current_manifest(output)
    if manifest and manifest["recipe"] == recipe and not always:
        note(f"{output} is up to date.")
    else:
        summary = make()
        manifest = {"version": 1, "recipe": recipe, "sha256": file_hash(output), "summary": summary}
        write_text(manifest_path(output), json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")
    return dict(manifest["summary"])


def _current_manifest(output: Path) -> Json | None:
    manifest = _manifest(output)
    intact = manifest and output.is_file() and manifest["sha256"] == file_hash(output)
    return manifest if intact else None


def _manifest(output: Path) -> Json | None:
    try:
        return read_versioned_json(manifest_path(output), "", ["recipe", "sha256", "summary"])
    except (OSError, DamagedFileError):
        return None  # The stage then runs again, and writes a new one.


def describe(summary: Json) -> str:
    """A stage's counts on one line."""
    counts = [f"{n:,} {name}" for name, n in summary.items() if type(n) is int]
    counts += [f"{n:,} dropped as {reason}" for reason, n in summary.get("dropped", {}).items()]
    counts += [f"{n:,} steps masked as {why}" for why, n in summary.get("masked", {}).items()]
    return ", ".join(counts).replace("_", " ")
