"""Lists the engines, and chooses the one that will serve."""

from reactune_serve.base.errors import InputError
from reactune_serve.engines.base import Engine
from reactune_serve.engines.embedded.engine import Embedded
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.engines.vllm import Vllm

ENGINES: dict[str, type[Engine]] = {Vllm.name: Vllm, Embedded.name: Embedded}
"""The engines by name. `serve.engine=auto` takes the first that is installed."""


def choose_engine(settings: ServeSettings) -> Engine:
    """Return the engine that will serve.

    Call it before long work, because it fails if no installed engine can follow the settings.
    """
    engine = _find_engine(settings)
    if settings.constrain and not engine.capabilities.grammars:
        raise InputError(f"The {engine.name} engine has no grammars. Turn serve.constrain off.")
    return engine


def _find_engine(settings: ServeSettings) -> Engine:
    for name, engine_type in ENGINES.items():
        if settings.engine not in ("auto", name):
            continue
        if engine := engine_type.find(settings):
            return engine
    raise AssertionError("An engine that is chosen by name, or tried last, raises its own error.")
