"""Serves models for as long as the caller needs them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.serving.verify import require_identity
from reactune_serve.engines.server import Server, start_server
from reactune_serve.engines.vllm import settings_for_sampling
from reactune_serve.model.folder import ModelFolder, Servable, combine_for_serving


@contextmanager
def serve(
    model: str | Path | Sequence[str | Path], config: Config | None = None
) -> Iterator[Server]:
    """Serve and verify a model folder, or several that share a base, while the block runs."""
    if isinstance(model, str | Path):
        model = [model]
    folders = [ModelFolder.open(Path(path)) for path in model]
    settings = (config or Config()).serve
    servable = combine_for_serving(folders, settings.weights)
    log = folders[0].path.parent / "logs" / "serve.log"
    with start_server(servable, settings_for_sampling(settings), log) as server:
        for folder in folders:
            require_identity(folder, server.base_url)
        yield server


@contextmanager
def serve_untuned(
    model: str | Path, config: Config | None = None, workdir: str | Path | None = None
) -> Iterator[Server]:
    """Serve an open model as it is, such as a teacher. Give a Hugging Face name or a folder."""
    config = config or Config()
    servable = Servable(Path(model).name, str(model))
    log = Workdir(config, workdir).log_path(servable.name)
    with start_server(servable, settings_for_sampling(config.serve), log) as server:
        yield server
