"""What every engine provides. Other code asks an engine what it can do, never what it is called."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable


@dataclass(frozen=True)
class Capabilities:
    """What an engine can do besides plain chat with log-probabilities."""

    grammars: bool
    """It can force a reply to fit a schema, for `serve.constrain`."""
    continues_replies: bool
    """It gives next-best tokens and goes on from a started reply, for `serve.second_guesses`."""
    several_adapters: bool
    """One server can run several adapters on one base model."""
    prefix_caching_setting: bool
    """It follows `serve.prefix_caching`."""
    production: bool
    """It is fast enough for real traffic."""


class Engine(Protocol):
    """A program that serves a model at an OpenAI-compatible URL, and answers `GET /health`."""

    name: ClassVar[str]
    """Its name in `serve.engine`, in stored runs and in the report."""
    capabilities: ClassVar[Capabilities]

    @classmethod
    def find(cls, settings: ServeSettings) -> "Engine | None":
        """The engine as it is installed. None lets `serve.engine=auto` try the next one."""

    def command(self, model: Servable, max_model_len: int) -> list[str]:
        """The command line that serves `model`. The caller adds `--host` and `--port`."""

    def environment(self) -> dict[str, str]:
        """The environment variables to add for that command."""

    def explain_failure(self, log: str) -> str:
        """The likely cause of a failed start, with the lines of the log that show it."""

    def version(self) -> str:
        """The engine's name and version. Raises `ReactuneError` if it cannot start."""
