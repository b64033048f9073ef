"""Runs the gateway with the live gate watching it."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from reactune.config.schema import Config
from reactune.serving.gateway import start_gateway

if TYPE_CHECKING:
    from reactune_serve.gateway.running import RunningGateway
    from reactune_serve.gateway.watching import Watcher


def gateway(
    config: Config, workdir: str | Path | None = None
) -> "AbstractContextManager[RunningGateway]":
    """Run the gateway while the block runs. The result has `base_url`."""

    def make_watcher(folder: Path) -> "Watcher":
        from reactune.workflows.live.rollout import Rollout  # It needs the gateway extra.

        return Rollout(config, folder)

    return start_gateway(config, workdir, make_watcher)
