"""What vLLM can load, the arguments that it needs, and why it may fail to start."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from reactune_serve.base.errors import InputError, ReactuneError, install_command
from reactune_serve.engines.base import Capabilities
from reactune_serve.engines.failures import KnownFailure, explain_failure
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable
from reactune_serve.model.templates import tool_parser

LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_EMBEDDINGS = ("embed_tokens", "lm_head", "wte", "embed_in", "embed_out")
_DRAFTERS: dict[str, dict[str, object]] = {
    "ngram": {"method": "ngram", "prompt_lookup_min": 2, "prompt_lookup_max": 4},
    "phrases": {"method": "custom_class", "model": "reactune_drafter.Drafter"},
}
_FAILURES: list[KnownFailure] = [
    (
        r"reactune_drafter\.py|(Error|Exception): .*(custom_class|custom proposer)",
        "This vLLM cannot use Reactune's drafter. Set serve.drafter=ngram.",
    ),
    (
        r"unrecognized arguments|invalid choice|error: argument",
        "It refused an argument. Check serve.args, and that vLLM is 0.32 or newer.",
    ),
    (
        r"failed to infer device type|libcuda\.so|no cuda gpus",
        "This vLLM found no device that it supports. Set serve.engine=embedded to do without it.",
    ),
]
_VERSION_TIMEOUT_S = 180


@dataclass(frozen=True)
class Vllm:
    """The `Engine` for GPUs. It may be installed in another environment than Reactune."""

    name: ClassVar[str] = "vllm"
    capabilities: ClassVar[Capabilities] = Capabilities(
        grammars=True,
        continues_replies=True,
        several_adapters=True,
        prefix_caching_setting=True,
        production=True,
    )

    program: list[str]
    settings: ServeSettings

    @classmethod
    def find(cls, settings: ServeSettings) -> "Vllm | None":
        """The installed vLLM. None if there is none and the settings do not ask for one."""
        given = settings.command or "vllm"
        try:
            program = [given] if Path(given).is_file() else shlex.split(given)
        except ValueError:
            program = [given]
        if program and shutil.which(program[0]):
            return cls(program, settings)
        if settings.command:
            raise InputError(
                f"serve.command: {given} is not a program that can be run. Check the path."
            )
        if settings.engine == cls.name:
            raise InputError(
                f"vllm is not on PATH. Set serve.command, or run: {install_command('vllm')}"
            )
        return None

    def command(self, model: Servable, max_model_len: int) -> list[str]:
        settings = self.settings
        args = [*self.program, "serve", model.weights, "--max-model-len", str(max_model_len)]
        # Without this, sampling defaults such as a repetition penalty come from the model's files.
        args += ["--generation-config", "vllm"]
        args += [
            "--enable-prefix-caching" if settings.prefix_caching else "--no-enable-prefix-caching"
        ]
        if settings.speculate:
            tokens = {"num_speculative_tokens": settings.speculate}
            args += ["--speculative-config", json.dumps(_DRAFTERS[settings.drafter] | tokens)]
        args += _model_arguments(model)
        if not _has_gpu():
            # Only whole blocks are cached, and a student's whole prompt fits in the default, 128.
            args += ["--dtype", "float32", "--enforce-eager", "--block-size", "32"]
        return args + settings.args

    def environment(self) -> dict[str, str]:
        if self.settings.drafter != "phrases":
            return {}
        folders = (str(Path(__file__).parent / "plugins"), os.environ.get("PYTHONPATH"))
        return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}

    def explain_failure(self, log: str) -> str:
        return explain_failure(log, _FAILURES)

    def version(self) -> str:
        result = subprocess.run(
            [*self.program, "--version"],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_VERSION_TIMEOUT_S,
        )
        version = re.search(r"^\d+\.\d+\S*", result.stdout, re.MULTILINE)
        if result.returncode or not version:
            cause = self.explain_failure(result.stdout + result.stderr)
            raise ReactuneError(f"vLLM does not start. {cause}")
        return f"vLLM {version[0]}"


def _model_arguments(model: Servable) -> list[str]:
    if model.adapter:
        adapters = [model, *model.other_adapters]
        rank = next(allowed for allowed in LORA_RANKS if allowed >= max(a.rank for a in adapters))
        args = ["--served-model-name", "base", "--enable-lora", "--max-lora-rank", str(rank)]
        args += ["--max-loras", str(len(adapters))]
        args += ["--lora-modules", *map(_lora_module, adapters)]
    else:
        args = ["--served-model-name", model.name]
    if model.template:
        args += ["--chat-template", str(model.template), "--chat-template-content-format", "string"]
        if parser := tool_parser(model.template.read_text(encoding="utf-8")):
            args += ["--enable-auto-tool-choice", "--tool-call-parser", parser]
    return args


def check_adapter(rank: int, target_modules: Sequence[str]) -> None:
    """Refuse a recipe whose adapter vLLM could not serve."""
    if rank > LORA_RANKS[-1]:
        raise InputError(f"vLLM serves ranks up to {LORA_RANKS[-1]}. Lower train.rank from {rank}.")
    if tied := [name for name in target_modules if name.rpartition(".")[2] in _EMBEDDINGS]:
        raise InputError(
            f"An adapter on {tied[0]} is not served faithfully, because many models tie their "
            "embeddings to their output layer. Remove it from train.target_modules."
        )


def _lora_module(model: Servable) -> str:
    """The shorter NAME=PATH is misread if the path holds a comma or an equals sign."""
    return json.dumps({"name": model.name, "path": str(model.adapter)})


def for_sampling(settings: ServeSettings) -> ServeSettings:
    """The settings for a server that may get requests with a temperature above 0.

    With speculation, one such request garbles every reply in its batch on a CPU (seen in 0.32).
    """
    if _has_gpu() or "speculate" in settings.model_fields_set:
        return settings
    return settings.model_copy(update={"speculate": 0})


def _has_gpu() -> bool:
    return bool(shutil.which("nvidia-smi") or shutil.which("rocm-smi"))
