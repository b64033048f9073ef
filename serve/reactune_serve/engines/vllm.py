"""Describes vLLM: what it can load, the arguments that it needs, and why it may fail to start."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from reactune_serve.base.errors import InputError, ReactuneError, install_command
from reactune_serve.engines.base import Capabilities, runnable_command
from reactune_serve.engines.failures import KnownFailure, explain_failure
from reactune_serve.engines.gpu_memory import USUAL_SHARE, has_gpu, share_within_free_memory
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable
from reactune_serve.model.gguf.support import read_model_file
from reactune_serve.model.templates import tool_parser

LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
"""The values that vLLM accepts for `--max-lora-rank`."""
_EMBEDDING_LAYERS = ("embed_tokens", "lm_head", "wte", "embed_in", "embed_out")
_DRAFTERS: dict[str, dict[str, object]] = {
    "ngram": {"method": "ngram", "prompt_lookup_min": 2, "prompt_lookup_max": 4},
    "phrases": {"method": "custom_class", "model": "reactune_drafter.Drafter"},
    "suffix": {"method": "suffix"},
}
_FIRST_WITH_SUFFIX = (0, 34)
"""From this version vLLM takes no drafter of ours, but its own also learns from earlier replies."""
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
# vLLM caches only whole blocks, and a student's whole prompt fits in the default block of 128.
_CPU_ARGUMENTS = ("--dtype", "float32", "--enforce-eager", "--block-size", "32")
_VERSION_TIMEOUT_S = 180


@dataclass(frozen=True)
class Vllm:
    """Implements `Engine` for GPUs. vLLM may be installed in another environment than Reactune."""

    name: ClassVar[str] = "vllm"
    capabilities: ClassVar[Capabilities] = Capabilities(
        grammars=True,
        several_adapters=True,
        prefix_caching_setting=True,
        gguf=False,
        gpu_share=True,
    )

    program: list[str]
    settings: ServeSettings

    @classmethod
    def find(cls, settings: ServeSettings) -> "Vllm | None":
        """Return the installed vLLM, or None if it is missing and the settings do not need it."""
        if settings.command:
            return cls(runnable_command(settings.command), settings)
        if shutil.which("vllm"):
            return cls(["vllm"], settings)
        if settings.engine == cls.name:
            raise InputError(
                f"vllm is not on PATH. Set serve.command, or run: {install_command('vllm')}"
            )
        return None

    def refusal(self, model: Servable) -> str | None:
        """Return why it would ignore the adapter. It says the rest itself, when it starts."""
        if model.adapter and "text_config" in read_model_file(model.weights, "config.json"):
            return (
                f"vLLM serves {model.weights} with its vision tower, and gives its layers other "
                "names than the adapter has. Serve one student, with serve.weights=merged."
            )
        return None

    def command(self, model: Servable, max_model_len: int) -> list[str]:
        """Return the `vllm serve` command line. `serve.args` come last, to override the rest."""
        settings = self.settings
        length = str(max_model_len)
        if not (settings.max_model_len or model.context_length):
            length = "auto"  # vLLM refuses a number over the model's limit, which is not known.
        args = [*self.program, "serve", model.weights, "--max-model-len", length]
        # Without this, sampling defaults such as a repetition penalty come from the model's files.
        args += ["--generation-config", "vllm"]
        if settings.prefix_caching:
            args.append("--enable-prefix-caching")
        else:
            args.append("--no-enable-prefix-caching")
        if settings.speculate:
            drafter = _DRAFTERS[self._drafter] | {"num_speculative_tokens": settings.speculate}
            args += ["--speculative-config", json.dumps(drafter)]
        args += _model_arguments(model)
        if has_gpu():
            share = share_within_free_memory(settings.gpu_share or USUAL_SHARE)
            args += ["--gpu-memory-utilization", str(share)]
        else:
            args += _CPU_ARGUMENTS
        return args + settings.args

    @cached_property
    def _drafter(self) -> str:
        """Return the drafter that does what `serve.drafter` asks for in the installed version."""
        if self.settings.drafter != "phrases":
            return self.settings.drafter
        version = tuple(map(int, re.findall(r"\d+", self.version())[:2]))
        return "suffix" if version >= _FIRST_WITH_SUFFIX else "phrases"

    def environment(self) -> dict[str, str]:
        """Return a `PYTHONPATH` on which vLLM finds Reactune's drafter, if that is in use."""
        if self.settings.drafter != "phrases":
            return {}
        folders = [str(Path(__file__).parent / "plugins")]
        if inherited := os.environ.get("PYTHONPATH"):
            folders.append(inherited)
        return {"PYTHONPATH": os.pathsep.join(folders)}

    def explain_failure(self, log: str) -> str:
        """Return the likely cause of a failed start, trying vLLM's own failures first."""
        return explain_failure(log, _FAILURES)

    def version(self) -> str:
        """Run `vllm --version` and return the result. Raises `ReactuneError` if that fails."""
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

    def slowness(self) -> str | None:
        """Return None, because vLLM is fast enough for real traffic."""
        return None


def check_adapter(rank: int, target_modules: Sequence[str]) -> None:
    """Refuse training settings that would give an adapter that vLLM cannot serve."""
    if rank > LORA_RANKS[-1]:
        raise InputError(f"vLLM serves ranks up to {LORA_RANKS[-1]}. Lower train.rank from {rank}.")
    for name in target_modules:
        if name.rpartition(".")[2] in _EMBEDDING_LAYERS:
            raise InputError(
                f"An adapter on {name} is not served faithfully, because many models tie their "
                "embeddings to their output layer. Remove it from train.target_modules."
            )


def settings_for_sampling(settings: ServeSettings) -> ServeSettings:
    """Return the settings for a server that may get requests with a temperature above 0.

    On a CPU, speculation is turned off unless the user has set it. With speculation, one such
    request corrupts every reply in its batch (seen in vLLM 0.32).
    """
    if has_gpu() or "speculate" in settings.model_fields_set:
        return settings
    return settings.model_copy(update={"speculate": 0})


def _model_arguments(model: Servable) -> list[str]:
    if model.adapter:
        args = _adapter_arguments([model, *model.other_adapters])
    else:
        args = ["--served-model-name", model.name]
    if model.template:
        args += ["--chat-template", str(model.template), "--chat-template-content-format", "string"]
        if parser := tool_parser(model.template.read_text(encoding="utf-8")):
            args += ["--enable-auto-tool-choice", "--tool-call-parser", parser]
    return args


def _adapter_arguments(adapters: Sequence[Servable]) -> list[str]:
    highest_rank = max(adapter.rank for adapter in adapters)
    accepted_rank = next(rank for rank in LORA_RANKS if rank >= highest_rank)
    args = ["--served-model-name", "base", "--enable-lora", "--max-lora-rank", str(accepted_rank)]
    args += ["--max-loras", str(len(adapters)), "--lora-modules"]
    for adapter in adapters:
        # vLLM misreads the shorter NAME=PATH if the path holds a comma or an equals sign.
        args.append(json.dumps({"name": adapter.name, "path": str(adapter.adapter)}))
    return args
