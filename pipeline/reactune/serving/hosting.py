"""Runs the gateway's students, each from a copy in the work folder's `releases`."""

from collections.abc import Sequence
from pathlib import Path

from reactune.config.workdir import Workdir
from reactune.serving.servers import ServerPool
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import ModelFolder, combine_for_serving


class Hosting(ServerPool):
    """Implements the gateway's `Host`, for students that have no replicas of their own."""

    log_prefix = "gateway-"

    def __init__(self, settings: ServeSettings, work: Workdir) -> None:
        # With two, the old student serves while the new one starts, and a rollback is instant.
        super().__init__(settings, work, keep=2)

    def release_path(self, model: Path) -> Path:
        """Return where the copy of a model folder belongs. Its name holds the weights' hash."""
        name = ModelFolder.open(model).tuned().name
        return (self._work.releases / name).absolute()

    def pin(self, model: Path) -> Path:
        """Return a copy of a model folder that no later training will change."""
        in_releases = model.parent.name == self._work.releases.name
        if in_releases and model.name.startswith("tuned-"):
            return model  # It is such a copy already.
        return ModelFolder.open(model).copy_to(self.release_path(model)).path

    def serve(self, models: Sequence[Path], in_use: Sequence[str]) -> str:
        """Return the base URL of a server for `models`. Servers `in_use` are stopped last."""
        folders = [ModelFolder.open(path) for path in models]
        return self.get(combine_for_serving(folders, self._settings.weights), in_use).base_url
