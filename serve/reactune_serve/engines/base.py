"""Defines what every engine provides. Other code checks its capabilities, never its name."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable


@dataclass(frozen=True)
class Capabilities:
    """Lists what an engine can do besides plain chat with log-probabilities."""

    grammars: bool
    """It can force a reply to fit a schema, for a request's rules and for `serve.constrain`."""
    continues_replies: bool
    """It lists next-best tokens and continues a started reply, for `serve.second_guesses`."""
    several_adapters: bool
    """One server can run several adapters on one base model."""
    prefix_caching_setting: bool
    """It follows `serve.prefix_caching`."""
    production: bool
    """It is fast enough for real traffic."""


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

    def command(self, model: Servable, max_model_len: int) -> list[str]:
        """Return the command line that serves `model`. The caller adds `--host` and `--port`."""

    def environment(self) -> dict[str, str]:
        """Return the environment variables to add for that command."""

    def explain_failure(self, log: str) -> str:
        """Return the likely cause of a failed start, with the lines of the log that show it."""

    def version(self) -> str:
        """Return the engine's name and version. Raises `ReactuneError` if it cannot start."""
