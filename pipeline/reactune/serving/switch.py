"""Reads and changes the route of a gateway that is running."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path

import httpx2

from reactune.config.schema import Config
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import read_key
from reactune_serve.base.urls import base_url_of, is_loopback_url
from reactune_serve.gateway.settings import GatewaySettings

# Only connecting is limited, because the gateway may have to start a server before it answers.
_TIMEOUT = httpx2.Timeout(None, connect=10)


def switch(
    mode: str | None = None,
    *,
    share: float | None = None,
    models: Sequence[str | Path] = (),
    replicas: Sequence[str] | None = None,
    call_types: Mapping[str, str] | None = None,
    back: bool = False,
    url: str | None = None,
    config: Config | None = None,
) -> Json:
    """Change the given parts of a running gateway's route, and return the new route.

    `back` undoes the last switch instead. With neither, the route is only read. If the route has no
    replicas, as after `replicas=[]`, the gateway starts the student's server itself.

    `call_types` gives some call types a mode of their own. It replaces all earlier ones, so `{}`
    removes them. New `models` also remove them.
    """
    settings = (config or Config()).gateway
    paths = [str(Path(model).absolute()) for model in models]
    arguments = {"mode": mode, "share": share, "models": paths or None, "replicas": replicas}
    changes: Json = {name: value for name, value in arguments.items() if value is not None}
    if call_types is not None:
        changes["call_types"] = dict(call_types)
    if back and changes:
        raise InputError("Give either --back or what to switch to.")
    if back:
        return _request_route(settings, url, "POST", "rollback")
    if changes:
        return change_route(settings, url, changes)
    return _request_route(settings, url, "GET", "route")


def change_route(settings: GatewaySettings, url: str | None, changes: Json) -> Json:
    """Send any fields of a route to the running gateway, and return the new route."""
    return _request_route(settings, url, "POST", "route", changes)


def active_student(config: Config) -> tuple[Path, str]:
    """Return the folder of the student that the running gateway serves, and the gateway's mode."""
    try:
        route = switch(config=config)
    except InputError:
        route = {}
    if not route.get("students"):
        raise InputError("No gateway serves a student. Set eval.current to a model folder.")
    return Path(route["models"][0]), route["mode"]


def _request_route(
    settings: GatewaySettings, url: str | None, method: str, action: str, body: Json | None = None
) -> Json:
    """Send a request to the gateway's admin API, and return the route that it answers with."""
    base_url = url or base_url_of(settings.host, settings.port)
    root_url = base_url.rstrip("/").removesuffix("/v1")
    headers = _admin_headers(settings)
    try:
        response = httpx2.request(
            method,
            f"{root_url}/admin/{action}",
            json=body,
            headers=headers,
            timeout=_TIMEOUT,
            trust_env=not is_loopback_url(root_url),
        )
        answer: Json = response.json()
        if not response.is_success:
            message = f"The gateway did not switch. {answer['error']['message']}"
            if response.status_code == HTTPStatus.UNAUTHORIZED:
                message += f" Put it in ${settings.admin_key_env}."
            raise InputError(message)
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError):
        raise InputError(f"No gateway answers at {root_url}. Give its address as --url.") from None
    if answer.get("saved") is False:
        note("The gateway could not write its state, so a restart would undo this switch.")
    if answer.get("shared") is False:
        note("gateway.store does not answer, so only this gateway has switched until it does.")
    return answer


def _admin_headers(settings: GatewaySettings) -> dict[str, str]:
    """Return the header with the admin key or, if there is none, the first of the clients' keys."""
    key = read_key(settings.admin_key_env)
    if not key:
        client_keys = read_key(settings.keys_env) or ""
        key = client_keys.split(",")[0]
    if not key:
        return {}
    return {"Authorization": f"Bearer {key.strip()}"}
