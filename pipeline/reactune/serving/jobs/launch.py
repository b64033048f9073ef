"""Starts the job server. This module can be imported without the `gateway` extra."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from reactune.config.schema import Config
from reactune_serve.base.errors import require_extra

if TYPE_CHECKING:
    from reactune_serve.gateway.running import RunningGateway


def serve_jobs(
    config: Config, workdir: str | Path | None = None, *, tuned: bool = False
) -> "AbstractContextManager[RunningGateway]":
    """Offer the agent over HTTP while the block runs. The result has `base_url`."""
    require_extra(
        "gateway", "aiohttp", "prometheus_client", "sse_starlette", "starlette", "uvicorn", "uvloop"
    )
    from reactune.serving.jobs.server import run_server

    return run_server(config, workdir, tuned)
