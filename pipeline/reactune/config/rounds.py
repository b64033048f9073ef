"""The records of the rounds of `improve` in a work folder.

`rounds/0/model` is the first student, and each later round trains it further. A round's record
holds the hash of that first student's weights as `root`. After a new first student is trained,
the old rounds no longer count.
"""

import json
from pathlib import Path

from reactune.config.workdir import Workdir
from reactune_serve.base.atomic import backup_path, write_text
from reactune_serve.base.json_values import Json
from reactune_serve.base.versioned import read_versioned_json
from reactune_serve.model.folder import MANIFEST, ModelFolder


def read_rounds(work: Workdir) -> list[Json]:
    """Return the records of the finished rounds that belong to the work folder's model."""
    if not _stems_from_round_zero(work):
        return []
    root = _first_student_hash(work)
    rounds: list[Json] = []
    while (path := _record_path(work, len(rounds) + 1)).exists():
        record = read_versioned_json(path, "Delete it to do that round again.", ["root", "kept"])
        if record["root"] != root:
            break
        rounds.append(record)
    return rounds


def training_files(work: Workdir) -> list[Path]:
    """Return the files of runs that the work folder's model was trained on, in all its rounds."""
    paths = [work.curated]
    for record in read_rounds(work):
        if record["kept"]:
            paths.append(work.round(record["round"]).curated)
    return [path for path in paths if path.exists()]


def write_round(work: Workdir, number: int, record: Json) -> None:
    """Store the record of a round, which marks the round as finished."""
    # If the next round has a record, it started from the student that this round replaces.
    _record_path(work, number + 1).unlink(missing_ok=True)
    stored = {"version": 1, "round": number, "root": _first_student_hash(work)} | record
    write_text(_record_path(work, number), json.dumps(stored, indent=2) + "\n")


def restore_best_student(work: Workdir) -> ModelFolder:
    """Make the last student that was kept the work folder's model, and return its round's folder.

    If the work folder's model is a new first student, it is copied to round 0.
    """
    rounds = read_rounds(work)
    model = ModelFolder.open(work.model)
    if not _stems_from_round_zero(work):
        return model.copy_to(work.round(0).model)
    last_kept = max((record["round"] for record in rounds if record["kept"]), default=0)
    best = ModelFolder.open(work.round(last_kept).model)
    if best.manifest.weights_hash != model.manifest.weights_hash:
        best.copy_to(work.model)
    return best


def _record_path(work: Workdir, number: int) -> Path:
    return work.round(number).path / "round.json"


def _first_student_hash(work: Workdir) -> str:
    return ModelFolder.open(work.round(0).model).manifest.weights_hash


def _stems_from_round_zero(work: Workdir) -> bool:
    """Return whether the work folder's model is the student of round 0, or was trained from it."""
    first_path = work.round(0).model
    if not (_has_model(first_path) and _has_model(work.model)):
        return False
    first = ModelFolder.open(first_path).manifest
    current = ModelFolder.open(work.model).manifest
    return current.recipe.root == first.root or current.weights_hash == first.weights_hash


def _has_model(path: Path) -> bool:
    # A process that was killed while it replaced the folder leaves the old one set aside.
    return (path / MANIFEST).exists() or backup_path(path).exists()
