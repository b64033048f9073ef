"""Installs an engine that pip cannot."""

from pathlib import Path

from reactune_serve.base.errors import InputError, install_command
from reactune_serve.base.json_values import Json
from reactune_serve.engines.llamacpp.building import build_llama_server
from reactune_serve.engines.llamacpp.engine import PROGRAM, LlamaCpp, installed_path
from reactune_serve.engines.settings import ServeSettings


def install(engine: str, output: str | Path | None = None) -> Json:
    """Build `llamacpp` for this CPU, and return the program's `file` and `version`.

    It goes beside the `reactune` command, where `serve.engine=auto` finds it, or into the folder
    `output`.
    """
    if engine != LlamaCpp.name:
        raise InputError(
            f"Only {LlamaCpp.name} can be installed, and not {engine}. "
            f"For vLLM, run: {install_command('vllm')}"
        )
    target = installed_path()
    if output:
        target = Path(output, PROGRAM).absolute()
        target.parent.mkdir(parents=True, exist_ok=True)
    build_llama_server(target)
    return {"file": str(target), "version": LlamaCpp([str(target)], ServeSettings()).version()}
