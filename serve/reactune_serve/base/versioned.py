"""The one reader for the files that Reactune stores. Each file states its format's version.

What a release stored must open in every later one. When a format gets a new version, convert the
older versions here, so that no other code has to know them.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json

Stored = TypeVar("Stored", bound=BaseModel)

VERSION = 1
"""The current version of every stored format."""


class DamagedFileError(InputError):
    """A stored file is not what Reactune wrote."""


def check_version(version: object, place: str | Path, kind: str = "format") -> None:
    """Refuse what a newer Reactune wrote. `place` is the file, with its line if it has records."""
    if version != VERSION:
        raise InputError(
            f"{place}: {kind} version {version} is newer than this Reactune reads. "
            "Upgrade Reactune."
        )


def read_versioned_json(path: Path, fix: str, required: Collection[str] = ()) -> Json:
    """Read a stored JSON object that must have the `required` keys.

    `fix` tells the user what to do if the file is damaged.
    """
    try:
        stored = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or type(stored.get("version", VERSION)) is not int:
        raise _damaged(path, fix)
    check_version(stored.get("version", VERSION), path)
    if not stored.keys() >= set(required):
        raise _damaged(path, fix)
    return stored


def read_versioned(path: Path, kind: type[Stored], fix: str) -> Stored:
    """Read a stored JSON object as `kind`. `fix` tells the user what to do if it is damaged."""
    try:
        return kind.model_validate(read_versioned_json(path, fix))
    except ValidationError:
        raise _damaged(path, fix) from None


def _damaged(path: Path, fix: str) -> DamagedFileError:
    return DamagedFileError(f"{path} is damaged. {fix}")
