"""Starts the review page's server. This module can be imported without the `gateway` extra."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from reactune.config.schema import Config
from reactune_serve.base.errors import require_extra
from reactune_serve.base.locks import exclusive
from reactune_serve.base.urls import base_url_of
from reactune_serve.engines.server import listen

if TYPE_CHECKING:
    from reactune_serve.gateway.running import RunningGateway

_SHUTDOWN_TIMEOUT_S = 2


@contextmanager
def review(
    logs: Sequence[str | Path] = (),
    config: Config | None = None,
    workdir: str | Path | None = None,
) -> Iterator["RunningGateway"]:
    """Serve the review page while the block runs. The result has `base_url`.

    Without `logs`, it shows the gateway's canary if there is one, or else `logs.files`, or else the
    gateway's recording.
    """
    require_extra("gateway", "aiohttp", "prometheus_client", "sse_starlette", "starlette", "uvloop")
    import uvicorn

    from reactune.workflows.reviewing.api import create_app
    from reactune.workflows.reviewing.session import ReviewSession
    from reactune_serve.gateway.access import Access
    from reactune_serve.gateway.running import serve_on_thread

    config = config or Config()
    settings = config.review
    access = Access.for_server(settings.host, settings.keys_env, "read the conversations")
    with (
        exclusive(settings.labels),
        listen(settings.host, settings.port, "review") as listener,
        tempfile.TemporaryDirectory() as scratch,  # Only its owner can read the imported runs.
    ):
        session = ReviewSession([Path(log) for log in logs], config, workdir, Path(scratch))
        server_config = uvicorn.Config(
            create_app(session, access),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
        )
        server = uvicorn.Server(server_config)

        def stop() -> None:
            server.should_exit = True

        url = base_url_of(settings.host, listener.getsockname()[1]).removesuffix("/v1")
        with serve_on_thread("review", url, lambda: server.run([listener]), stop) as running:
            yield running
