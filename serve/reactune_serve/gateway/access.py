"""Decides who may use the gateway."""

import hmac
from dataclasses import dataclass

from starlette.datastructures import Headers

from reactune_serve.base.errors import InputError
from reactune_serve.base.secrets import read_key, remember
from reactune_serve.base.urls import is_loopback, is_loopback_url
from reactune_serve.gateway.credentials import KEY_HEADERS, find_keys, without_scheme
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.settings import GatewaySettings


@dataclass(frozen=True)
class Access:
    """The gateway's own keys, and the checks that use them. A failed check raises a refusal."""

    keys: tuple[str, ...]
    """The keys that clients may send. If there are none, only this machine may call."""
    admin_key: str | None
    """The key that is needed to change the route, if there is a separate one."""

    @classmethod
    def from_settings(cls, settings: GatewaySettings) -> "Access":
        """Read the keys from the environment. Any host but loopback needs at least one."""
        keys = cls.for_server(settings.host, settings.keys_env, "use the gateway").keys
        return cls(keys, read_key(settings.admin_key_env))

    @classmethod
    def for_server(cls, host: str, keys_env: str, risk: str) -> "Access":
        """Do the same for a server with no admin key. `risk` is what a stranger could do."""
        key_list = read_key(keys_env) or ""
        keys = tuple(key.strip() for key in key_list.split(",") if key.strip())
        remember(*keys)
        if not keys and not is_loopback(host):
            raise InputError(
                f"Anyone who reaches {host} could {risk}. Put one or more keys, "
                f"separated by commas, in ${keys_env}, or bind to 127.0.0.1."
            )
        return cls(keys, None)

    def admit(self, headers: Headers) -> None:
        """Check a client's request. Without keys, refuse only the pages of other web sites."""
        if self.keys:
            accepted_keys = list(self.keys)
            if self.admin_key:
                accepted_keys.append(self.admin_key)
            _require_key(headers, accepted_keys)
        elif "origin" in headers and not is_loopback_url(headers["origin"]):
            raise RefusalError(
                403, "foreign_origin", "Without a key, no other site's page may call."
            )

    def admit_operator(self, headers: Headers, *, changes: bool) -> None:
        """Check a request to an operator's route. If it `changes` state, any admin key applies."""
        if changes and self.admin_key:
            _require_key(headers, [self.admin_key])
            return
        self.admit(headers)
        # This stops DNS rebinding: a site that points its name at this machine still sends that
        # name as the host.
        if not self.keys and not is_loopback_url(f"//{headers.get('host', '')}"):
            raise RefusalError(403, "foreign_host", "Without a key, call this as 127.0.0.1.")


def presented_keys(headers: Headers) -> list[str]:
    """Return the key in each header that may hold one. A missing header gives an empty string."""
    return [without_scheme(headers.get(name, "")) for name in KEY_HEADERS]


def secret_keys(headers: Headers) -> list[str]:
    """Return the keys in a request's headers that must be hidden in a recording."""
    return find_keys(headers.items())


def _require_key(headers: Headers, accepted_keys: list[str]) -> None:
    for presented in presented_keys(headers):
        if any(hmac.compare_digest(presented.encode(), key.encode()) for key in accepted_keys):
            return
    raise RefusalError(401, "invalid_api_key", "Send the gateway's key as the API key.")
