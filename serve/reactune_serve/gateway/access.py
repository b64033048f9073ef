"""Who may use the gateway."""

import hmac
import re
from dataclasses import dataclass

from starlette.datastructures import Headers

from reactune_serve.base.errors import InputError
from reactune_serve.base.secrets import read_key, remember
from reactune_serve.base.urls import is_loopback, is_loopback_url
from reactune_serve.gateway.refusals import RefusalError
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.teacher import KEY_HEADERS

_PLACEHOLDER = re.compile(r"(?!sk-)[A-Za-z_-]{0,15}")


@dataclass(frozen=True)
class Access:
    keys: tuple[str, ...]
    admin_key: str | None

    @classmethod
    def of(cls, settings: GatewaySettings) -> "Access":
        listed = (key.strip() for key in (read_key(settings.keys_env) or "").split(","))
        access = cls(tuple(filter(None, listed)), read_key(settings.admin_key_env))
        remember(*access.keys)
        if not access.keys and not is_loopback(settings.host):
            raise InputError(
                f"Anyone who reaches {settings.host} could use the gateway. Put one or more keys, "
                f"separated by commas, in ${settings.keys_env}, or bind to 127.0.0.1."
            )
        return access

    def admit(self, headers: Headers) -> None:
        if self.keys:
            _require(headers, [*self.keys, *filter(None, [self.admin_key])])
        elif "origin" in headers and not is_loopback_url(headers["origin"]):
            raise RefusalError(
                403, "foreign_origin", "Without a key, no other site's page may call."
            )

    def admit_operator(self, headers: Headers, *, changes: bool) -> None:
        if changes and self.admin_key:
            _require(headers, [self.admin_key])
            return
        self.admit(headers)
        # A page whose own name has been pointed at this machine still sends that name.
        if not self.keys and not is_loopback_url(f"//{headers.get('host', '')}"):
            raise RefusalError(403, "foreign_host", "Without a key, call this as 127.0.0.1.")


def presented_keys(headers: Headers) -> list[str]:
    values = (headers.get(name, "").strip() for name in KEY_HEADERS)
    return [value[7:].strip() if value[:7].lower() == "bearer " else value for value in values]


def secret_keys(headers: Headers) -> list[str]:
    """Without placeholders such as "anything", which would be blanked in ordinary text."""
    return [key for key in presented_keys(headers) if not _PLACEHOLDER.fullmatch(key)]


def _require(headers: Headers, keys: list[str]) -> None:
    given = presented_keys(headers)
    if not any(hmac.compare_digest(a.encode(), b.encode()) for a in given for b in keys):
        raise RefusalError(401, "invalid_api_key", "Send the gateway's key as the API key.")
