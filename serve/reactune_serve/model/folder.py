"""The model folder: what training writes and serving reads.

reactune.json         this manifest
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

from reactune_serve.base.atomic import atomic_folder, restore, set_aside
from reactune_serve.base.errors import InputError
from reactune_serve.base.locks import exclusive
from reactune_serve.base.versioned import (
    read_versioned,
)
from reactune_serve.model.manifest import Manifest

MANIFEST = "reactune.json"
TEMPLATE = "chat_template.jinja"
PROBES = "probes.json"
CALIBRATION = "calibration.json"
_COPY_S = 600


class Probe(BaseModel):
    """One training step, as the trainer saw it."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None
    reply: dict[str, Any]
    prompt_tokens: list[int]
    reply_tokens: list[int]
    tuned: list[float] = []
    """The tuned model's log-probabilities of the last tokens of prompt and reply."""
    base: list[float] = []
    """The base model's."""


class Probes(BaseModel):
    version: Literal[1] = 1
    probes: list[Probe]


@dataclass(frozen=True)
class Servable:
    """One model, as a server needs to know it."""

    name: str
    weights: str
    template: Path | None = None
    adapter: Path | None = None
    rank: int = 0
    context_length: int | None = None
    other_adapters: tuple["Servable", ...] = ()
    """More adapters on the same base."""


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> "ModelFolder":
        file = path / MANIFEST
        if not path.exists() and set_aside(path).exists():
            with suppress(InputError), exclusive(path):  # Its writer may be alive after all.
                restore(path)
        if not file.is_file():
            raise InputError(f"{path} is no model folder. Make one with: reactune train")
        return cls(path.absolute(), read_versioned(file, Manifest, "Train again."))

    def probes(self) -> list[Probe]:
        if not (self.path / PROBES).is_file():
            raise InputError(f"{self.path / PROBES} is missing. Train again.")
        return read_versioned(self.path / PROBES, Probes, "Train again.").probes

    def copy_to(self, path: Path) -> "ModelFolder":
        """Files are replaced and never rewritten, so a hard link is as good as a copy."""

        def link(source: str, target: str) -> None:
            try:
                os.link(source, target)
            except OSError:
                shutil.copy2(source, target)

        with exclusive(path, _COPY_S), atomic_folder(path) as partial:
            shutil.copytree(self.path, partial, copy_function=link, dirs_exist_ok=True)
        return ModelFolder.open(path)

    def base(self) -> Servable:
        manifest = self.manifest
        template = self.path / TEMPLATE
        return Servable("base", manifest.base_model, template, None, 0, manifest.context_length)

    def tuned(self, weights: Literal["merged", "adapter"] = "merged") -> Servable:
        # vLLM keys its prefix cache by name, so a name must never mean two sets of weights.
        manifest = self.manifest
        merged = weights == "merged"
        return Servable(
            name=f"tuned-{manifest.weights_hash[:12]}",
            weights=str(self.path / "merged") if merged else manifest.base_model,
            template=self.path / TEMPLATE,
            adapter=None if merged else self.path / "adapter",
            rank=manifest.rank,
            context_length=manifest.context_length,
        )


def together(folders: Sequence[ModelFolder], weights: Literal["merged", "adapter"]) -> Servable:
    """What one server needs to serve all of `folders`. Several are adapters on one base."""
    first, *others = {folder.manifest.weights_hash: folder for folder in folders}.values()
    for other in others:
        if other.manifest.base_model != first.manifest.base_model:
            differs = "base model"
        elif (other.path / TEMPLATE).read_bytes() != (first.path / TEMPLATE).read_bytes():
            differs = "chat template"
        else:
            continue
        raise InputError(
            f"{other.path} has another {differs} than {first.path}. Serve each on its own."
        )
    if not others:
        return first.tuned(weights)
    return replace(first.tuned("adapter"), other_adapters=tuple(o.tuned("adapter") for o in others))
