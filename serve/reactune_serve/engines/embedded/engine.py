"""Says how to start the embedded engine. This module loads no torch."""

from importlib.metadata import version
from typing import ClassVar

from reactune_serve.base.errors import require_extra
from reactune_serve.engines.base import Capabilities, api_command
from reactune_serve.engines.failures import explain_failure
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable


class Embedded:
    """Implements `Engine` with transformers, so that no other program has to be installed."""

    name: ClassVar[str] = "embedded"
    capabilities: ClassVar[Capabilities] = Capabilities(
        grammars=True,
        several_adapters=False,
        prefix_caching_setting=False,
        gguf=False,
    )

    @classmethod
    def find(cls, settings: ServeSettings) -> "Embedded":
        """Return the engine. It is the last one to be tried, so missing packages are an error."""
        server_packages = ("sse_starlette", "starlette", "uvicorn")
        require_extra("serve", "torch", "transformers", "llguidance", *server_packages)
        return cls()

    def refusal(self, model: Servable) -> str | None:
        """Return None. Its program says what it cannot serve, once it has loaded the model."""
        return None

    def command(self, model: Servable, max_model_len: int) -> list[str]:
        """Return the command line that serves `model` with this Python."""
        return api_command("reactune_serve.engines.embedded", model, max_model_len)

    def environment(self) -> dict[str, str]:
        """Return no variables, because this engine needs none."""
        return {}

    def explain_failure(self, log: str) -> str:
        """Return the likely cause of a failed start, from the failures of any engine."""
        return explain_failure(log)

    def version(self) -> str:
        """Return the engine's name and the version of transformers."""
        return f"The embedded engine on transformers {version('transformers')}"

    def slowness(self) -> str | None:
        """Return the advice to install another engine."""
        return (
            "The slower embedded engine will serve. On a GPU, install vLLM or set serve.command. "
            "On a CPU, run: reactune install llamacpp"
        )
