"""The tools of an MCP server, through the official SDK.

A process keeps one connection to each server, on a thread of its own, since it plays many runs in
many event loops.
"""

import asyncio
import atexit
import os
import re
import shlex
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth

from reactune.config.agent import McpSettings
from reactune.core.json_values import dump
from reactune.core.trajectory import Call, ToolSpec
from reactune.dialects.schemas import read_tools
from reactune.tools.base import Tool, ToolContext
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import read_key, remember, scrub

_START_S, _STOP_S = 60, 5
_SECRET = re.compile("key|token|secret|passw", re.IGNORECASE)


class _Connection:
    def __init__(self, settings: McpSettings, folder: Path) -> None:
        self._settings, self._folder, self._loop = settings, folder, asyncio.new_event_loop()
        self._client: asyncio.Future[Client] | None = None
        self._holders: set[asyncio.Task[None]] = set()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        atexit.register(self._close)

    def ask(self, method: str, *args: Any, **kwargs: Any) -> "Future[Any]":
        async def send() -> Any:
            if self._client is None:
                self._client = self._loop.create_future()
                self._holders.add(self._loop.create_task(self._hold(self._client)))
            opened = self._client
            try:
                return await getattr(await asyncio.shield(opened), method)(*args, **kwargs)
            except Exception as error:
                # The next call starts the server again. This one may have had its effect.
                if self._client is opened and (
                    opened.exception() or "closed" in str(error).lower()
                ):
                    self._client = None
                raise

        return asyncio.run_coroutine_threadsafe(send(), self._loop)

    async def _hold(self, opened: "asyncio.Future[Client]") -> None:
        """The SDK wants the task that opens a client to be the one that closes it."""
        try:
            async with self._new_client() as client:
                opened.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if not opened.done():
                opened.set_exception(error)

    def _new_client(self) -> Client:
        settings = self._settings
        if settings.url:
            key = read_key(settings.api_key_env) if settings.api_key_env else None
            return Client(settings.url, auth=BearerAuth(key) if key else None)
        program, *arguments = shlex.split(settings.command or "")
        env = {name: os.environ[name] for name in settings.env if name in os.environ}
        remember(*(value for name, value in env.items() if _SECRET.search(name)))
        return Client(
            StdioServerParameters(command=program, args=arguments, env=env, cwd=self._folder)
        )

    def _close(self) -> None:
        async def close() -> None:
            for holder in self._holders:
                holder.cancel()
            await asyncio.gather(*self._holders, return_exceptions=True)

        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(close(), self._loop).result(_STOP_S)


@dataclass
class McpTool(Tool):
    spec: ToolSpec
    _connection: _Connection

    async def invoke(self, arguments: Json, call: Call, context: ToolContext) -> str:
        result = await asyncio.wrap_future(self._connection.ask("call_tool", call.tool, arguments))
        parts = (
            getattr(getattr(part, "resource", part), "text", f"[{part.type}]")
            for part in result.content
        )
        text = "\n".join(parts) or dump(result.structured_content)
        if result.is_error:
            raise ValueError(text)
        return text


def mcp_tools(settings: McpSettings, folder: Path) -> list[McpTool]:
    tools = _listed(settings.model_dump_json(), folder.absolute())
    if missing := set(settings.tools) - {tool.spec.name for tool in tools}:
        names = ", ".join(tool.spec.name for tool in tools)
        raise InputError(f"environment.mcp: there is no tool {min(missing)}. It has: {names}.")
    return [tool for tool in tools if not settings.tools or tool.spec.name in settings.tools]


@cache
def _listed(settings_json: str, folder: Path) -> list[McpTool]:
    settings = McpSettings.model_validate_json(settings_json)
    connection, listed, cursor = _Connection(settings, folder), list[Json](), None
    try:
        while cursor or not listed:
            page = connection.ask("list_tools", cursor=cursor).result(_START_S)
            if not page.tools:
                break
            listed += [tool.model_dump(by_alias=True) for tool in page.tools]
            cursor = page.next_cursor
        return [McpTool(spec, connection) for spec in read_tools(listed)]
    except Exception as error:  # The SDK and its transports have no common base.
        raise InputError(
            f"The MCP server {settings.url or settings.command} did not list its tools "
            f"({scrub(str(error)) or type(error).__name__}). Check that it starts by itself."
        ) from None
