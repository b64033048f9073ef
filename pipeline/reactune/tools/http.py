"""An HTTP endpoint as a tool. Whatever its arguments, it reaches only its base URL."""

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

# Servers decode and normalise a path in many ways, and Tomcat drops what follows a semicolon.
_LEAVES = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])|%2e|%2f|%5c|^$", re.IGNORECASE)


class Place(NamedTuple):
    part: str
    """path, query, json, form, or body for the whole of it."""
    name: str
    separator: str | None = None


@dataclass
class HttpTool(Tool):
    spec: ToolSpec
    service: OpenApiSettings
    method: str
    path: str
    places: Mapping[str, Place]
    media_type: str | None = None

    async def invoke(self, arguments: Json, call: Call, context: ToolContext) -> str:
        parts: dict[str, Json] = {place.part: {} for place in self.places.values()}
        for argument, value in arguments.items():
            part, name, separator = self.places[argument]
            joins = separator and isinstance(value, list)
            parts[part][name] = str(separator).join(map(as_text, value)) if joins else value
        service, cap = self.service, 4 * context.settings.max_tool_chars + 4
        key = read_key(service.api_key_env) if service.api_key_env else None
        bearer = service.api_key_header.lower() == "authorization"
        query = {name: _plain(v) for name, v in parts.get("query", {}).items() if v is not None}
        async with (
            httpx2.AsyncClient(
                timeout=None, verify=_tls(), trust_env=not is_loopback_url(service.base_url)
            ) as http,
            http.stream(
                self.method,
                service.base_url.rstrip("/") + self._filled(parts.get("path", {})),
                params=query,
                json=parts["body"].get("") if "body" in parts else parts.get("json"),
                data=parts.get("form"),
                # Uncompressed, so that a small reply cannot unpack past the cap.
                headers={"Accept-Encoding": "identity"}
                | ({"Content-Type": self.media_type} if self.media_type else {})
                | ({service.api_key_header: f"Bearer {key}" if bearer else key} if key else {}),
            ) as response,
        ):
            body = bytearray()
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > cap:
                    break
        text = body.decode(response.encoding or "utf-8", errors="replace")
        if not response.is_success:  # A redirect too: none is followed.
            raise ValueError(f"HTTP {response.status_code}: {text or response.reason_phrase}")
        return text or f"HTTP {response.status_code}"

    def _filled(self, values: Json) -> str:
        def fill(match: re.Match[str]) -> str:
            if _LEAVES.search(text := as_text(values[match[1]])):
                raise ValueError(f"{match[1]} must be a plain name, and no path")
            return quote(text, safe="")

        return re.sub(r"\{([^{}]+)\}", fill, self.path)


def _plain(value: Any) -> Any:
    return [as_text(item) for item in value] if isinstance(value, list) else as_text(value)


@cache
def _tls() -> SSLContext:
    return httpx2.create_ssl_context()
