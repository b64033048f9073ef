"""Reads the path that a client called, and finds the same route at the teacher."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from yarl import URL

from reactune_serve.protocols.anthropic import MESSAGES

_SESSION_PREFIX = re.compile(r"/sessions/[^/]+(?=/)")
# Providers put these in place of `/v1`, before routes that are otherwise the same.
_PROVIDER_PREFIX = re.compile(
    r"/(?:openai/deployments/(?P<deployment>[^/]+)|(?:openai|anthropic|api)/v1|(?:v1beta/)?openai)"
    r"(?=/)"
)
_SHORT_PATH = re.compile(
    r"/(?:chat/completions|completions|embeddings|messages|models|responses)\b"
)
# Other paths, such as a browser's `/favicon.ico`, belong to no model API.
_OTHER_API_PATH = re.compile(r"/(?:v\d\w*|api|model)/")
_VERSION = re.compile(r"v\d\w*")
_FULL_ROUTE = re.compile(r"/(?:chat/completions|messages)$")
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")


@dataclass(frozen=True)
class Target:
    """The route that a client asks for."""

    path: str
    """The route. It starts with `/v1/` if it is one of OpenAI's or Anthropic's, in any spelling."""
    provider_path: str | None = None
    """The path as the client sent it, if that is a provider's own, such as `/openai/responses`."""
    deployment: str | None = None
    """The Azure deployment that the path names."""
    is_anthropic: bool = False
    """Whether the client speaks Anthropic's API."""


def read_target(path: str, headers: Mapping[str, str]) -> Target | None:
    """Return the route that a request asks for, or None if its path belongs to no model API."""
    if session := _SESSION_PREFIX.match(path):
        path = path[session.end() :]
    if ".." in path.split("/"):
        return None
    provider_path = deployment = None
    if prefix := _PROVIDER_PREFIX.match(path):
        provider_path, deployment = path.rstrip("/"), prefix["deployment"]
        route = _under_v1(path[prefix.end() :])
    elif path.startswith("/v1/") or _SHORT_PATH.match(path):
        route = _under_v1(path.removeprefix("/v1/"))
    elif _OTHER_API_PATH.match(path):
        route = provider_path = path
    else:
        return None
    is_anthropic = route.startswith(MESSAGES) or "anthropic-version" in headers
    return Target(route, provider_path, deployment, is_anthropic)


def teacher_base_url(upstream: str) -> str:
    """Return the URL that `/v1` stands for. `upstream` may be only a host, or a whole route."""
    url = URL(upstream)
    path = _FULL_ROUTE.sub("", url.raw_path.rstrip("/"))
    if not path:
        path = "/openai/v1" if (url.host or "").endswith(_AZURE_HOSTS) else "/v1"
    return str(url.with_path(path, encoded=True))


def teacher_url(base_url: str, target: Target) -> URL:
    """Return the URL of `target` at the teacher. `base_url` comes from `teacher_base_url`."""
    url = URL(base_url)
    if target.provider_path:
        route = target.provider_path.lstrip("/")
        return _root_of(url, route.partition("/")[0]).joinpath(route)
    if target.is_anthropic and not _VERSION.fullmatch(url.name):
        url /= "v1"  # Anthropic's clients are given a base URL without it.
    return url.joinpath(target.path.removeprefix("/v1/"))


def _under_v1(route: str) -> str:
    return "/v1/" + route.strip("/")


def _root_of(base_url: URL, first_segment: str) -> URL:
    """Cut a base URL where the provider's own paths begin. The prefix of a proxy is kept."""
    segments = base_url.raw_path.split("/")
    if first_segment in segments:
        while segments.pop() != first_segment:
            pass
    elif _VERSION.fullmatch(segments[-1]):
        segments.pop()
    return base_url.with_path("/".join(segments), encoded=True)
