"""Lists the engines, and chooses the one that will serve."""

from pathlib import Path

from reactune_serve.base.errors import InputError
from reactune_serve.engines.base import Engine, split_command
from reactune_serve.engines.embedded.engine import Embedded
from reactune_serve.engines.gpu_memory import has_gpu
from reactune_serve.engines.llamacpp.engine import PROGRAM as LLAMA_SERVER
from reactune_serve.engines.llamacpp.engine import LlamaCpp
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.engines.vllm import Vllm
from reactune_serve.model.folder import Servable

ENGINES: dict[str, type[Engine]] = {
    Vllm.name: Vllm,
    LlamaCpp.name: LlamaCpp,
    Embedded.name: Embedded,
}
"""The engines by name."""


def choose_engine(settings: ServeSettings, model: Servable | None = None) -> Engine:
    """Return the first installed engine that the settings allow, and that can serve `model`.

    Call it before long work, because it fails if there is none.
    """
    refusal = None
    for engine_type in _candidates(settings):
        if engine := engine_type.find(settings):
            refusal = _refusal(engine, settings, model)
            if not refusal:
                return engine
    assert refusal, "A missing engine that is chosen by name, or tried last, raises its own error."
    raise InputError(refusal)


def _candidates(settings: ServeSettings) -> list[type[Engine]]:
    """Return the engines to try, with the best first."""
    if settings.engine != "auto":
        return [ENGINES[settings.engine]]
    if settings.command:
        if any(LLAMA_SERVER in Path(word).name for word in split_command(settings.command)):
            return [LlamaCpp]
        return [Vllm]
    if settings.args:  # llama-server would refuse arguments that were written for vLLM.
        return [Vllm, Embedded]
    if has_gpu():
        return [Vllm, LlamaCpp, Embedded]
    return [LlamaCpp, Vllm, Embedded]


def _refusal(engine: Engine, settings: ServeSettings, model: Servable | None) -> str | None:
    if settings.constrain and not engine.capabilities.grammars:
        return f"The {engine.name} engine has no grammars. Turn serve.constrain off."
    if model is None:
        return None
    if model.other_adapters and not engine.capabilities.several_adapters:
        return "Only vLLM serves several adapters at once. Set serve.command."
    return engine.refusal(model)
