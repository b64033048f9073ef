"""Records what an output was made from, so that a rerun can skip it."""

import hashlib
import json
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

from reactune.store.text import open_bytes
from reactune_serve.base.atomic import PRIVATE, make_private, remove_orphans, write_text
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.versioned import DamagedFileError, read_versioned_json


def file_hash(path: Path) -> str:
    """Return the SHA-256 hash of a file, in hexadecimal."""
    with open_bytes(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def manifest_path(output: Path) -> Path:
    """Return the path of the file that records how `output` was made."""
    return output.with_name(f"{output.name}.manifest.json")


def read_summary(output: Path) -> Json | None:
    """Return the summary of the stage that wrote `output`, or None if the file has changed."""
    manifest = _current_manifest(output)
    return manifest["summary"] if manifest else None


def written_summary(output: Path) -> Json | None:
    """Return the summary of the stage that wrote `output`, even if the file has changed."""
    manifest = _read_manifest(output)
    return manifest["summary"] if manifest else None


def sidecar_path(output: Path, name: str) -> Path:
    """Return the path of an extra JSONL file that belongs to `output`, such as its `dev` split."""
    return output.with_name(f"{output.name}.{name}.jsonl")


def run_if_stale(
    output: Path,
    inputs: Sequence[Path],
    settings: Json,
    make: Callable[[], Json],
    *,
    always: bool = False,
) -> Json:
    """Call `make`, which writes `output` and returns a summary, unless `output` is up to date.

    Return the summary in both cases. `always` is for work that depends on something that cannot
    be hashed.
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
        make_private(output)  # An earlier release let others read it.
        note(f"{output} is up to date. Delete it to have it written again.")
    else:
        summary = make()
        manifest = {"version": 1, "recipe": recipe, "sha256": file_hash(output), "summary": summary}
        text = json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"
        write_text(manifest_path(output), text, PRIVATE)
    return dict(manifest["summary"])


def _current_manifest(output: Path) -> Json | None:
    """Return the manifest of `output`, unless the file has changed since it was written."""
    manifest = _read_manifest(output)
    if manifest and output.is_file() and manifest["sha256"] == file_hash(output):
        return manifest
    return None


def _read_manifest(output: Path) -> Json | None:
    try:
        return read_versioned_json(manifest_path(output), "", ["recipe", "sha256", "summary"])
    except (OSError, DamagedFileError):
        return None  # The stage then runs again, and writes a new one.


def describe(summary: Json) -> str:
    """Return a stage's counts as one line of text."""
    counts = [f"{n:,} {name}" for name, n in summary.items() if type(n) is int]
    counts += [f"{n:,} dropped as {reason}" for reason, n in summary.get("dropped", {}).items()]
    counts += [f"{n:,} steps masked as {why}" for why, n in summary.get("masked", {}).items()]
    return ", ".join(counts).replace("_", " ")
