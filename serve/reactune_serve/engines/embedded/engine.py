"""How to start the embedded server. This module loads no torch."""

import sys
from importlib.metadata import version
from typing import ClassVar

from reactune_serve.base.errors import require_extra
from reactune_serve.engines.base import Capabilities
from reactune_serve.engines.failures import explain_failure
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable


class Embedded:
    """The `Engine` that needs no other program."""

    name: ClassVar[str] = "embedded"
    capabilities: ClassVar[Capabilities] = Capabilities(
        grammars=False,
        continues_replies=False,
        several_adapters=False,
        prefix_caching_setting=False,
        production=False,
    )

    @classmethod
    def find(cls, settings: ServeSettings) -> "Embedded":
        """It is the last engine to be tried, so missing packages are an error."""
        require_extra("serve", "torch", "transformers", "sse_starlette", "starlette", "uvicorn")
        return cls()

    def command(self, model: Servable, max_model_len: int) -> list[str]:
        command = [sys.executable, "-m", "reactune_serve.engines.embedded", model.weights]
        command += ["--name", model.name, "--max-model-len", str(max_model_len)]
        if model.template:
            command += ["--chat-template", str(model.template)]
        if model.adapter:
            command += ["--adapter", str(model.adapter)]
        return command

    def environment(self) -> dict[str, str]:
        return {}

    def explain_failure(self, log: str) -> str:
        return explain_failure(log)

    def version(self) -> str:
        return f"The embedded engine on transformers {version('transformers')}"
