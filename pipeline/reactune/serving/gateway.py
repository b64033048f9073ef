"""Starts the gateway, and a server for its students if it is given no replicas."""

from collections.abc import Callable, Iterator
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
from reactune_serve.gateway.settings import GatewaySettings

if TYPE_CHECKING:
    from reactune_serve.gateway.running import RunningGateway
    from reactune_serve.gateway.watching import Watcher

_OWNER_ONLY = 0o700


@contextmanager
def start_gateway(
    config: Config,
    workdir: str | Path | None = None,
    make_watcher: Callable[[Path], "Watcher"] | None = None,
) -> Iterator["RunningGateway"]:
    """Run the gateway while the block runs. `make_watcher` gets the recording's folder."""
    require_extra("gateway", "aiohttp", "prometheus_client", "sse_starlette", "starlette", "uvloop")
    from reactune.llm.cache import ReplyCache
    from reactune.llm.prices import PriceList
    from reactune.serving.students import FolderStudentLoader
    from reactune_serve.gateway.access import Access
    from reactune_serve.gateway.router import Router
    from reactune_serve.gateway.running import Setup, run_gateway

    settings = config.gateway
    work = Workdir(config, workdir)
    upstream = settings.upstream or config.teacher.base_url
    if not upstream:
        raise InputError("There is no teacher. Give --upstream, as in https://api.openai.com/v1.")
    access = Access.from_settings(settings)
    if settings.store:
        require_extra("redis", "redis")
        from reactune_serve.gateway.shared_store import check_store

        check_store(settings)
    folder = work.recording
    configured_route = _configured_route(settings, work)
    with ExitStack() as stack:
        folder.mkdir(mode=_OWNER_ONLY, parents=True, exist_ok=True)
        stack.enter_context(exclusive(folder / state.FILE))
        saved_state = state.State.load(folder, configured_route)
        listener = stack.enter_context(listen(settings.host, settings.port, "gateway"))
        hosting = stack.enter_context(Hosting(config.own_serving, work))
        loader = FolderStudentLoader(settings, config.serve, config.agent.dialect)
        router = Router(folder, saved_state, loader, hosting)

        route = saved_state.routes[-1]
        was_switched = len(saved_state.routes) > 1
        if route.models and not route.replicas and not was_switched:
            hosting.serve(route.models, ())  # Start it now, so that the first switch is quick.
        if was_switched and route != configured_route:
            note(f"gateway: staying in {route.mode} mode, as it was last switched.")
        elif not route.replicas and _has_newer_student(configured_route, route, hosting):
            note("gateway: there is a newer student. Put it on duty with: reactune promote")

        teacher_key = None
        if access.keys:  # Clients then send the gateway's key, and not the teacher's.
            teacher_key = read_key(config.teacher.api_key_env) or ""
        cache = None
        if config.cache.in_gateway:
            cache = ReplyCache(config.cache, folder / work.cache.name)
        prices = PriceList(config.cost, upstream, config.teacher.model)
        watcher = make_watcher(folder) if make_watcher else None
        setup = Setup(settings, router, access, prices.usd, upstream, teacher_key, cache, watcher)
        yield stack.enter_context(run_gateway(setup, listener))


def _configured_route(settings: GatewaySettings, work: Workdir) -> state.Route:
    """Return the route in the settings. If they name no model, the work folder's is used."""
    models = settings.models
    has_student = work.model.exists() or work.releases.exists()
    if not models and settings.mode != "teacher" and has_student:
        models = [work.model]
    return state.Route(
        mode=settings.mode,
        share=settings.share,
        models=tuple(path.absolute() for path in models),
        replicas=tuple(settings.replicas),
        call_types=settings.call_types,
    )


def _has_newer_student(configured: state.Route, active: state.Route, hosting: Hosting) -> bool:
    """Say whether a configured model folder holds weights that the active route does not serve."""
    return any(
        path.exists() and hosting.release_path(path) not in active.models
        for path in configured.models
    )
