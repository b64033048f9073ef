"""Starts the gateway, with a server for its students if it is given none."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from reactune.config.schema import Config
from reactune.config.workdir import Workdir
from reactune.serving.hosting import Hosting
from reactune_serve.base.errors import InputError, require_extra
from reactune_serve.base.locks import exclusive
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import read_key
from reactune_serve.engines.server import listen
from reactune_serve.gateway import state

if TYPE_CHECKING:
    from reactune_serve.gateway.running import RunningGateway


@contextmanager
def gateway(config: Config, workdir: str | Path | None = None) -> Iterator["RunningGateway"]:
    """Run the gateway while the block runs. The result has `base_url`."""
    require_extra("gateway", "aiohttp", "prometheus_client", "starlette", "uvloop")
    from reactune.llm.cache import ReplyCache
    from reactune.llm.prices import PriceList
    from reactune.serving.students import FolderStudentLoader
    from reactune_serve.gateway.access import Access
    from reactune_serve.gateway.router import Router
    from reactune_serve.gateway.running import Setup, run_gateway

    settings, work = config.gateway, Workdir(config, workdir)
    upstream = settings.upstream or config.teacher.base_url
    if not upstream:
        raise InputError("There is no teacher. Give --upstream, as in https://api.openai.com/v1.")
    access, folder = Access.of(settings), settings.record or work.traffic
    has_student = work.model.exists() or work.releases.exists()
    trained = [work.model] if settings.mode != "teacher" and has_student else []
    configured = state.Route(
        mode=settings.mode,
        share=settings.share,
        models=tuple(path.absolute() for path in settings.models or trained),
        replicas=tuple(settings.replicas),
    )
    with ExitStack() as stack:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        stack.enter_context(exclusive(folder / state.FILE))
        saved = state.State.load(folder, configured)
        listener = stack.enter_context(listen(settings.host, settings.port, "gateway"))
        hosting = stack.enter_context(Hosting(config.own_serving, work))
        loader = FolderStudentLoader(settings, config.serve, config.agent.dialect)
        router = Router(folder, saved, loader, hosting)
        route = saved.routes[-1]
        if route.models and not route.replicas and len(saved.routes) == 1:
            hosting.serve(route.models, ())  # Ready for the first switch.
        if len(saved.routes) > 1 and route != configured:
            note(f"gateway: staying in {route.mode} mode, as it was last switched.")
        elif not route.replicas and any(
            path.exists() and hosting.copy_of(path) not in route.models
            for path in configured.models
        ):
            note("gateway: there is a newer student. Put it on duty with: reactune promote")
        # Clients that prove themselves to the gateway do not send the teacher's key.
        key = (read_key(config.teacher.api_key_env) or "") if access.keys else None
        cache = (
            ReplyCache(config.cache, folder / work.cache.name) if config.cache.in_gateway else None
        )
        prices = PriceList(config.cost, upstream, config.teacher.model)
        setup = Setup(settings, router, access, prices.usd, upstream, key, cache)
        yield stack.enter_context(run_gateway(setup, listener))
