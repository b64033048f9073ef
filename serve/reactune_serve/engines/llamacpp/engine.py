"""Says how to find and start llama.cpp. This module loads no torch."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

from reactune_serve.base.errors import InputError, ReactuneError, require_extra
from reactune_serve.engines.base import Capabilities, api_command, runnable_command
from reactune_serve.engines.failures import KnownFailure, explain_failure
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable
from reactune_serve.model.gguf.support import obstacle_of_weights
from reactune_serve.model.templates import tool_parser

PROGRAM = "llama-server"
INSTALL = "reactune install llamacpp"

_PACKAGES = ("torch", "transformers", "gguf", "aiohttp", "sse_starlette", "starlette", "uvicorn")
_FAILURES: list[KnownFailure] = [
    (r"Cannot convert .* to GGUF", "It cannot run this model."),
    (
        r"error: invalid argument|error while handling argument",
        f"It refused an argument. Check serve.args, or get a newer llama.cpp with: {INSTALL}",
    ),
    (r"unknown model architecture", f"This llama.cpp is too old for the model. Run: {INSTALL}"),
    (
        r"llama-server ended with status -4\b",
        f"This llama.cpp was built for another CPU. Run: {INSTALL}",
    ),
    (
        r"failed to allocate|llama-server ended with status -9\b",
        "It was killed, or memory ran out. Lower serve.max_model_len.",
    ),
]
_VECTOR_INSTRUCTIONS = {"avx2": "AVX2", "asimddp": "DOTPROD"}
"""The instructions that matter most to speed, by their names in Linux and in llama.cpp."""
_CPU_INFO = Path("/proc/cpuinfo")
_TIMEOUT_S = 60


def installed_path() -> Path:
    """Return where `reactune install llamacpp` puts the program: beside the `reactune` command."""
    return Path(sysconfig.get_path("scripts"), PROGRAM)


@dataclass(frozen=True)
class LlamaCpp:
    """Implements `Engine` for CPUs."""

    name: ClassVar[str] = "llamacpp"
    capabilities: ClassVar[Capabilities] = Capabilities(
        grammars=True,
        several_adapters=False,
        prefix_caching_setting=True,
        gguf=True,
    )

    program: list[str]
    settings: ServeSettings

    @classmethod
    def find(cls, settings: ServeSettings) -> "LlamaCpp | None":
        """Return the installed llama.cpp, or None if it is missing and need not be used."""
        is_demanded = bool(settings.command) or settings.engine == cls.name
        found = settings.command or shutil.which(installed_path()) or shutil.which(PROGRAM)
        if not found and is_demanded:
            raise InputError(f"{PROGRAM} is not on PATH. Set serve.command, or run: {INSTALL}")
        if not found:
            return None
        try:
            require_extra("serve", *_PACKAGES)
        except InputError:
            if is_demanded:
                raise
            return None
        return cls(runnable_command(str(found)), settings)

    def refusal(self, model: Servable) -> str | None:
        """Return why `model` cannot be converted, or its calls cannot be read."""
        reason = obstacle_of_weights(model.weights)
        if not reason and model.template:
            syntax = tool_parser(model.template.read_text(encoding="utf-8"))
            if syntax not in (None, "hermes") and self.settings.engine == "auto":
                reason = "only calls in <tool_call> tags are read"
        if not reason:
            return None
        return f"llama.cpp cannot serve {model.weights}: {reason}. Use vLLM or the embedded engine."

    def command(self, model: Servable, max_model_len: int) -> list[str]:
        """Return the command line of the program that converts and serves `model`."""
        settings = self.settings
        llama_args = settings.args
        if settings.threads:
            llama_args = ["--threads", str(settings.threads), *llama_args]
        command = api_command("reactune_serve.engines.llamacpp", model, max_model_len)
        command += ["--llama-server", json.dumps(self.program)]
        command += ["--llama-args", json.dumps(llama_args), "--gguf-type", settings.gguf_type]
        if not settings.prefix_caching:
            command.append("--no-prefix-caching")
        return command

    def environment(self) -> dict[str, str]:
        """Return no variables, because this engine needs none."""
        return {}

    def explain_failure(self, log: str) -> str:
        """Return the likely cause of a failed start, trying llama.cpp's own failures first."""
        return explain_failure(log, _FAILURES)

    def version(self) -> str:
        """Run `llama-server --version`. Raises `ReactuneError` if that fails."""
        output = self._output("--version")
        version = re.search(r"^version: (.+)", output, re.MULTILINE)
        if not version:
            raise ReactuneError(f"llama.cpp does not start. {self.explain_failure(output)}")
        return f"llama.cpp {version[1]}"

    def slowness(self) -> str | None:
        """Return advice if this build lacks vector instructions that the CPU has."""
        if not _CPU_INFO.exists():
            return None
        cpu_flags = set(_CPU_INFO.read_text(encoding="utf-8").split())
        with TemporaryDirectory() as folder:
            # It prints its instructions before it fails to load the model.
            address = str(Path(folder, "llama.sock"))
            output = self._output("--verbose", "--model", os.devnull, "--host", address)
        for flag, name in _VECTOR_INSTRUCTIONS.items():
            if flag in cpu_flags and "system_info:" in output and f"{name} = 1" not in output:
                return (
                    f"{self.program[0]} was built without {name}, which this CPU has, "
                    f"so it is much slower than it could be. Run: {INSTALL}"
                )
        return None

    def _output(self, *args: str) -> str:
        result = subprocess.run(
            [*self.program, *args],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
        return result.stdout + result.stderr
