"""The list of engines, and the choice among them."""

from reactune_serve.base.errors import InputError
from reactune_serve.engines.base import Engine
from reactune_serve.engines.embedded.engine import Embedded
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.engines.vllm import Vllm

ENGINES: dict[str, type[Engine]] = {Vllm.name: Vllm, Embedded.name: Embedded}
"""By name. `serve.engine=auto` takes the first that is installed."""


def choose_engine(settings: ServeSettings) -> Engine:
    """The engine that will serve. Call it early: it fails if nothing can follow the settings."""
    names = list(ENGINES) if settings.engine == "auto" else [settings.engine]
    found = (ENGINES[name].find(settings) for name in names)
    engine = next(filter(None, found))
    if settings.constrain and not engine.capabilities.grammars:
        raise InputError("serve.constrain needs vLLM. Set serve.command, or turn it off.")
    return engine
