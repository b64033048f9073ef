"""Switches a gateway that is running."""

from collections.abc import Sequence
from pathlib import Path

import httpx2

from reactune.config.schema import Config
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import read_key
from reactune_serve.base.urls import base_url_of, is_loopback_url


def switch(
    mode: str | None = None,
    *,
    share: float | None = None,
    models: Sequence[str | Path] = (),
    replicas: Sequence[str] | None = None,
    back: bool = False,
    url: str | None = None,
    config: Config | None = None,
) -> Json:
    """Change what is given, or go `back` one switch. Returns the route that is then in force.

    With no replicas, as after `replicas=[]`, the gateway starts the student's server itself.
    """
    settings = (config or Config()).gateway
    root = (url or base_url_of(settings.host, settings.port)).rstrip("/").removesuffix("/v1")
    paths = [str(Path(model).absolute()) for model in models]
    given = {"mode": mode, "share": share, "models": paths or None, "replicas": replicas}
    changes = {name: value for name, value in given.items() if value is not None}
    if back and changes:
        raise InputError("Give either --back or what to switch to.")
    key = read_key(settings.admin_key_env) or (read_key(settings.keys_env) or "").split(",")[0]
    try:
        response = httpx2.request(
            "POST" if back or changes else "GET",
            f"{root}/admin/{'rollback' if back else 'route'}",
            json=changes or None,
            headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
            timeout=httpx2.Timeout(None, connect=10),  # It may have a server to start.
            trust_env=not is_loopback_url(root),
        )
        route: Json = response.json()
        if not response.is_success:
            fix = f" Put it in ${settings.admin_key_env}." if response.status_code == 401 else ""
            raise InputError(f"The gateway did not switch. {route['error']['message']}{fix}")
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError):
        raise InputError(f"No gateway answers at {root}. Give its address as --url.") from None
    if route.get("saved") is False:
        note("The gateway could not write its state, so a restart would undo this switch.")
    return route


def on_duty(config: Config) -> tuple[Path, str]:
    """The student that the gateway serves, and the mode."""
    try:
        route = switch(config=config)
    except InputError:
        route = {}
    if not route.get("students"):
        raise InputError("No gateway serves a student. Set eval.current to a model folder.")
    return Path(route["models"][0]), route["mode"]
