"""The model folder: what training writes and serving reads.

reactune.json         the manifest
chat_template.jinja   the template that training used, which every server is given
adapter/              the PEFT adapter
merged/               the base model with the adapter merged in, and its tokenizer
probes.json           a few training steps with their tokens and scores, for `reactune verify`
calibration.json      the cascade's threshold, once it has been calibrated
README.md             the model card
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from reactune_serve.base.atomic import atomic_folder, backup_path, restore
from reactune_serve.base.errors import InputError
from reactune_serve.base.locks import exclusive
from reactune_serve.base.versioned import read_versioned
from reactune_serve.model.manifest import Manifest

MANIFEST = "reactune.json"
TEMPLATE = "chat_template.jinja"
PROBES = "probes.json"
CALIBRATION = "calibration.json"
TRAINED_IDS = "trained-ids.json"

_COPY_LOCK_WAIT_S = 600
_HASH_CHARACTERS_IN_NAME = 12


class Probe(BaseModel):
    """One training step, as the trainer saw it."""

    messages: list[dict[str, Any]]
    """The conversation before the reply."""
    tools: list[dict[str, Any]] | None
    """The tools that the chat template was given, if any."""
    reply: dict[str, Any]
    """The message that the model was trained to write."""
    prompt_tokens: list[int]
    """The token ids of the prompt."""
    reply_tokens: list[int]
    """The token ids of the reply."""
    tuned: list[float] = []
    """The tuned model's log-probabilities of the last tokens of prompt and reply."""
    base: list[float] = []
    """The base model's log-probabilities of the same tokens."""


class Probes(BaseModel):
    """The training steps that `reactune verify` replays on a server."""

    version: Literal[1] = 1
    probes: list[Probe]


class TrainedIds(BaseModel):
    """The runs that a model was trained on, by which `reactune forget` finds the model."""

    version: Literal[1] = 1
    ids: list[str]
    """The id of each example, and those of the model that it was trained further from."""


@dataclass(frozen=True)
class Servable:
    """What an engine needs to know to serve one model."""

    name: str
    """The name that clients put in the `model` field."""
    weights: str
    """A Hugging Face name or a path."""
    template: Path | None = None
    adapter: Path | None = None
    rank: int = 0
    """The LoRA rank of the student, or 0 for a model that was not tuned."""
    context_length: int | None = None
    other_adapters: tuple["Servable", ...] = ()
    """More students to serve as adapters on the same base model."""
    longest_tokens: int = 0
    """The most tokens that a prompt and its reply had in training, or 0 if that is not known."""


@dataclass(frozen=True)
class ModelFolder:
    """A folder that training wrote, together with its manifest."""

    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> "ModelFolder":
        """Read the folder's manifest. If a replacement was interrupted, restore the old folder."""
        file = path / MANIFEST
        if not path.exists() and backup_path(path).exists():
            # If the folder is locked, its writer still runs and will finish the replacement.
            with suppress(InputError), exclusive(path):
                restore(path)
        if not file.is_file():
            raise InputError(f"{path} is no model folder. Make one with: reactune train")
        return cls(path.absolute(), read_versioned(file, Manifest, "Train again."))

    def probes(self) -> list[Probe]:
        """Read the training steps that were saved for `reactune verify`."""
        file = self.path / PROBES
        if not file.is_file():
            raise InputError(f"{file} is missing. Train again.")
        return read_versioned(file, Probes, "Train again.").probes

    def trained_ids(self) -> set[str] | None:
        """Read the ids of the runs that it was trained on, or None if the folder lacks them."""
        file = self.path / TRAINED_IDS
        return set(read_versioned(file, TrainedIds, "Delete it.").ids) if file.is_file() else None

    def copy_to(self, path: Path) -> "ModelFolder":
        """Copy the folder to `path`, replacing what is there, and return the copy."""
        with exclusive(path, _COPY_LOCK_WAIT_S), atomic_folder(path) as partial:
            shutil.copytree(self.path, partial, copy_function=_link_or_copy, dirs_exist_ok=True)
        return ModelFolder.open(path)

    def base(self) -> Servable:
        """Describe the untuned base model, with the chat template that training used."""
        return Servable(
            name="base",
            weights=self.manifest.base_model,
            template=self.path / TEMPLATE,
            context_length=self.manifest.context_length,
            longest_tokens=self._longest_tokens(),
        )

    def _longest_tokens(self) -> int:
        """Return the longest trained sequence, or training's limit if the manifest lacks it."""
        limit: int | None = self.manifest.recipe.settings.get("max_run_tokens")
        return self.manifest.training.longest_tokens or limit or 0

    def tuned(self, weights: Literal["merged", "adapter"] = "merged") -> Servable:
        """Describe the student, either as merged weights or as an adapter on its base model."""
        # vLLM keys its prefix cache by name, so a name must never mean two sets of weights.
        name = f"tuned-{self.manifest.weights_hash[:_HASH_CHARACTERS_IN_NAME]}"
        student = replace(self.base(), name=name, rank=self.manifest.rank)
        if weights == "merged":
            return replace(student, weights=str(self.path / "merged"))
        return replace(student, adapter=self.path / "adapter")


def combine_for_serving(
    folders: Sequence[ModelFolder], weights: Literal["merged", "adapter"]
) -> Servable:
    """Describe what one server must load to serve all of `folders`.

    Several students are always served as adapters, whatever `weights` says. So they must have
    the same base model and chat template, or this raises `InputError`.
    """
    distinct_folders = {folder.manifest.weights_hash: folder for folder in folders}
    first, *others = distinct_folders.values()
    if not others:
        return first.tuned(weights)
    for other in others:
        if difference := _first_difference(first, other):
            raise InputError(
                f"{other.path} has another {difference} than {first.path}. Serve each on its own."
            )
    other_adapters = tuple(other.tuned("adapter") for other in others)
    return replace(first.tuned("adapter"), other_adapters=other_adapters)


def _first_difference(first: ModelFolder, other: ModelFolder) -> str | None:
    """Name what keeps two students from sharing a server, if anything does."""
    if other.manifest.base_model != first.manifest.base_model:
        return "base model"
    if (other.path / TEMPLATE).read_bytes() != (first.path / TEMPLATE).read_bytes():
        return "chat template"
    return None


def _link_or_copy(source: str, target: str) -> None:
    """Try a hard link first. That is safe, because files are replaced and never rewritten."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
