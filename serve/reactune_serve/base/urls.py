"""Recognises the addresses of this machine, and builds and validates base URLs."""

from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def is_loopback(host: str) -> bool:
    """Return whether a host name or an IP address means this machine only."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_loopback_url(url: str) -> bool:
    """Return whether a URL points to a loopback host. A malformed URL does not."""
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def base_url_of(host: str, port: int) -> str:
    """Return the URL at which this machine reaches a server that is bound to `host`."""
    host = _LOOPBACK_FOR_WILDCARD.get(host, host)
    if ":" in host:  # A URL puts an IPv6 address in brackets.
        host = f"[{host}]"
    return f"http://{host}:{port}/v1"


def _check_base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write it like https://api.openai.com/v1")
    if parts.username or parts.password or parts.query:
        raise ValueError("keep keys out of the URL and set teacher.api_key_env instead")
    return url


BaseUrl = Annotated[str, AfterValidator(_check_base_url)]
"""A setting that holds an HTTP or HTTPS URL with no user, password or query."""
