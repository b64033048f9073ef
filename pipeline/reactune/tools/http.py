"""Calls an HTTP endpoint as a tool. No argument can make it leave its base URL."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from ssl import SSLContext
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2

from reactune.config.agent import OpenApiSettings
from reactune.core.json_values import as_text
from reactune.core.trajectory import Call, ToolSpec
from reactune.tools.base import Tool, ToolContext
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import read_key
from reactune_serve.base.urls import is_loopback_url

PATH_PARAMETER = re.compile(r"\{([^{}]+)\}")

# Servers decode and normalise a path in many ways, and Tomcat drops what follows a semicolon.
_UNSAFE_PATH_VALUE = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])|%2e|%2f|%5c|^$", re.IGNORECASE)
_MAX_BYTES_PER_CHAR = 4


class Place(NamedTuple):
    """Says where in an HTTP request an argument goes."""

    part: str
    """One of path, query, json and form, or body if the argument is the whole JSON body."""
    name: str
    separator: str | None = None
    """The text that joins the items of a list. With None, the list is sent as it is."""


@dataclass
class HttpTool(Tool):
    """Calls one operation of an HTTP service. `places` says where each argument goes."""

    spec: ToolSpec
    service: OpenApiSettings
    method: str
    path: str
    places: Mapping[str, Place]
    media_type: str | None = None

    async def invoke(self, arguments: Json, call: Call, context: ToolContext) -> str:
        """Send the request and return the response's text. Any status but 2xx is an error."""
        parts = self._group_by_part(arguments)
        headers = self._headers()
        base_url = self.service.base_url
        json_body = parts.get("json")
        if "body" in parts:
            json_body = parts["body"].get("")
        async with (
            httpx2.AsyncClient(
                timeout=None, verify=_tls_context(), trust_env=not is_loopback_url(base_url)
            ) as http,
            http.stream(
                self.method,
                base_url.rstrip("/") + self._fill_path(parts.get("path", {})),
                params=_query_text(parts.get("query", {})),
                json=json_body,
                data=parts.get("form"),
                headers=headers,
            ) as response,
        ):
            text = await _read_start(response, context.settings.max_tool_chars)
        if not response.is_success:  # That includes redirects, which are never followed.
            raise ValueError(f"HTTP {response.status_code}: {text or response.reason_phrase}")
        return text or f"HTTP {response.status_code}"

    def _group_by_part(self, arguments: Json) -> dict[str, Json]:
        """Return the values for each part of the request, under the names that the service uses."""
        parts: dict[str, Json] = {place.part: {} for place in self.places.values()}
        for argument, value in arguments.items():
            part, name, separator = self.places[argument]
            if separator and isinstance(value, list):
                value = separator.join(map(as_text, value))
            parts[part][name] = value
        return parts

    def _headers(self) -> dict[str, str]:
        # Ask for no compression, so that a small response cannot unpack past the size limit.
        headers = {"Accept-Encoding": "identity"}
        if self.media_type:
            headers["Content-Type"] = self.media_type
        service = self.service
        if service.api_key_env and (key := read_key(service.api_key_env)):
            if service.api_key_header.lower() == "authorization":
                key = f"Bearer {key}"
            headers[service.api_key_header] = key
        return headers

    def _fill_path(self, values: Json) -> str:
        """Put `values` into the path, and refuse any that could lead to another path."""

        def fill(match: re.Match[str]) -> str:
            name = match[1]
            text = as_text(values[name])
            if _UNSAFE_PATH_VALUE.search(text):
                raise ValueError(f"{name} must be a plain name, and no path")
            return quote(text, safe="")

        return PATH_PARAMETER.sub(fill, self.path)


def _query_text(values: Json) -> dict[str, Any]:
    """Return query values as text or lists of text, and leave out those that are None."""
    query: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, list):
            query[name] = [as_text(item) for item in value]
        elif value is not None:
            query[name] = as_text(value)
    return query


async def _read_start(response: httpx2.Response, max_chars: int) -> str:
    """Read a response until it ends or is certain to be longer than `max_chars`."""
    max_bytes = _MAX_BYTES_PER_CHAR * (max_chars + 1)
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > max_bytes:
            break
    return body.decode(response.encoding or "utf-8", errors="replace")


@cache
def _tls_context() -> SSLContext:
    return httpx2.create_ssl_context()
