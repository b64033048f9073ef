"""Defines what every engine provides. Other code checks its capabilities, never its name."""

import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from reactune_serve.base.errors import InputError
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable


@dataclass(frozen=True)
class Capabilities:
    """Lists what an engine can do besides chat with log-probabilities."""

    grammars: bool
    """It can force a reply to fit a schema, for a request's rules and for `serve.constrain`."""
    several_adapters: bool
    """One server can run several adapters on one base model."""
    prefix_caching_setting: bool
    """It follows `serve.prefix_caching`."""
    gguf: bool
    """It serves a GGUF file, so it follows `serve.gguf_type`."""
    gpu_share: bool = False
    """It reserves a share of the GPU's memory when it starts, so it follows `serve.gpu_share`."""


class Engine(Protocol):
    """Describes a program that serves a model at an OpenAI-compatible URL.

    The program must also answer `GET /health` once it is ready.
    """

    name: ClassVar[str]
    """Its name in `serve.engine`, in stored runs and in the report."""
    capabilities: ClassVar[Capabilities]

    @classmethod
    def find(cls, settings: ServeSettings) -> "Engine | None":
        """Return the installed engine, or None to let `serve.engine=auto` try the next one."""

    def refusal(self, model: Servable) -> str | None:
        """Return why it cannot serve `model`, with the fix, or None if it can."""

    def command(self, model: Servable, max_model_len: int) -> list[str]:
        """Return the command line that serves `model`. The caller adds `--host` and `--port`."""

    def environment(self) -> dict[str, str]:
        """Return the environment variables to add for that command."""

    def explain_failure(self, log: str) -> str:
        """Return the likely cause of a failed start, with the lines of the log that show it."""

    def version(self) -> str:
        """Return the engine's name and version. Raises `ReactuneError` if it cannot start."""

    def slowness(self) -> str | None:
        """Return why it is slower than it should be here, with the fix, or None."""


def split_command(command: str) -> list[str]:
    """Split a command as a shell does, unless all of it is a path, which may hold spaces."""
    try:
        if Path(command).is_file():
            return [command]
        return shlex.split(command)
    except ValueError:
        return [command]


def runnable_command(command: str) -> list[str]:
    """Return the words of `serve.command`. Raises `InputError` if it names no program."""
    words = split_command(command)
    if not words or not shutil.which(words[0]):
        raise InputError(
            f"serve.command: {command} is not a program that can be run. Check the path."
        )
    return words


def api_command(module: str, model: Servable, max_model_len: int) -> list[str]:
    """Return the command line that serves `model` with one of Reactune's own programs."""
    command = [sys.executable, "-m", module, model.weights]
    command += ["--name", model.name, "--max-model-len", str(max_model_len)]
    if model.template:
        command += ["--chat-template", str(model.template)]
    if model.adapter:
        command += ["--adapter", str(model.adapter)]
    return command
