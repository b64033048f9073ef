"""The rounds of a work folder. `rounds/0/model` is the first student, from which the rest stem."""

import json
from pathlib import Path

from reactune.config.workdir import Workdir
from reactune_serve.base.atomic import set_aside, write_text
from reactune_serve.base.json_values import Json
from reactune_serve.base.versioned import (
    read_versioned_json,
)
from reactune_serve.model.folder import MANIFEST, ModelFolder

_RECORD = "round.json"


def read_rounds(work: Workdir) -> list[Json]:
    """The finished rounds that stem from the same first student as the work folder's model."""
    if not _has_its_first(work):
        return []
    root = ModelFolder.open(work.round(0).model).manifest.weights_hash
    rounds: list[Json] = []
    while (path := work.round(len(rounds) + 1).path / _RECORD).exists():
        record = read_versioned_json(path, "Delete it to do that round again.", ["root", "kept"])
        if record["root"] != root:
            break
        rounds.append(record)
    return rounds


def trained_on(work: Workdir) -> list[Path]:
    """The files of runs that the work folder's model has learnt from."""
    kept = [work.round(each["round"]).curated for each in read_rounds(work) if each["kept"]]
    return [path for path in (work.curated, *kept) if path.exists()]


def write_round(work: Workdir, number: int, record: Json) -> None:
    (work.round(number + 1).path / _RECORD).unlink(missing_ok=True)  # It followed another student.
    root = ModelFolder.open(work.round(0).model).manifest.weights_hash
    stored = {"version": 1, "round": number, "root": root} | record
    write_text(work.round(number).path / _RECORD, json.dumps(stored, indent=2) + "\n")


def best_student(work: Workdir) -> ModelFolder:
    """Make the last student that was kept the work folder's model, and return its own folder."""
    rounds, model = read_rounds(work), ModelFolder.open(work.model)
    if not _has_its_first(work):
        return model.copy_to(work.round(0).model)
    kept = max((each["round"] for each in rounds if each["kept"]), default=0)
    best = ModelFolder.open(work.round(kept).model)
    if best.manifest.weights_hash != model.manifest.weights_hash:
        best.copy_to(work.model)
    return best


def _has_its_first(work: Workdir) -> bool:
    paths = (work.round(0).model, work.model)
    if not all((path / MANIFEST).exists() or set_aside(path).exists() for path in paths):
        return False
    first, model = (ModelFolder.open(path).manifest for path in paths)
    improved = model.recipe.root == first.root
    return improved or model.weights_hash == first.weights_hash
