"""The model folder: what training writes and serving reads.

reactune.json         this manifest
chat_template.jinja   the template that training used, which every server is given
adapter/              the PEFT adapter
merged/               the base model with the adapter merged in, and its tokenizer
README.md             the model card
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from reactune_serve.errors import InputError

MANIFEST = "reactune.json"
TEMPLATE = "chat_template.jinja"


class Manifest(BaseModel):
    version: Literal[1] = 1
    base_model: str
    weights_hash: str
    rank: int
    context_length: int | None = None
    agent: dict[str, Any] = {}
    """How to talk to the model: its dialect and the prompts that it absorbed. Opaque here."""
    recipe: dict[str, Any] = {}
    training: dict[str, Any] = {}


@dataclass(frozen=True)
class Servable:
    """One model, as a server needs to know it."""

    name: str
    weights: str
    template: Path | None = None
    adapter: Path | None = None
    rank: int = 0
    context_length: int | None = None


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> "ModelFolder":
        file = path / MANIFEST
        if not file.is_file():
            raise InputError(f"{path} is no model folder. Make one with: reactune train")
        try:
            return cls(path.absolute(), Manifest.model_validate_json(file.read_bytes()))
        except ValidationError as error:
            newer = error.errors()[0]["loc"] == ("version",)
            fix = "is of a newer version. Upgrade Reactune" if newer else "is damaged. Train again"
            raise InputError(f"{file} {fix}.") from None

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
