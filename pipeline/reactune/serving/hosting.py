"""Runs the gateway's students, each from a copy in the work folder's `releases`."""

from collections.abc import Sequence
from pathlib import Path

from reactune.config.workdir import Workdir
from reactune.serving.servers import Servers
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import ModelFolder, together


class Hosting(Servers):
    log_prefix = "gateway-"

    def __init__(self, settings: ServeSettings, work: Workdir) -> None:
        # Two, so that the last student serves while the next starts, and going back is instant.
        super().__init__(settings, work, keep=2)

    def copy_of(self, model: Path) -> Path:
        return (self._work.releases / ModelFolder.open(model).tuned().name).absolute()

    def pin(self, model: Path) -> Path:
        if model.parent.name == self._work.releases.name and model.name.startswith("tuned-"):
            return model
        return ModelFolder.open(model).copy_to(self.copy_of(model)).path

    def serve(self, models: Sequence[Path], in_use: Sequence[str]) -> str:
        folders = [ModelFolder.open(path) for path in models]
        return self.get(together(folders, self._settings.weights), in_use).base_url
