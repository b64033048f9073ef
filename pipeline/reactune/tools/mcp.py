"""Calls the tools of an MCP server, through the official SDK.

A process may use many event loops for its runs. So it keeps one connection to each server, on a
thread of its own.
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

_START_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 5
_SECRET_NAME = re.compile("key|token|secret|passw", re.IGNORECASE)


class _Connection:
    """Connects to one server on first use, and again after the server dies."""

    def __init__(self, settings: McpSettings, folder: Path) -> None:
        self._settings = settings
        self._folder = folder
        self._loop = asyncio.new_event_loop()
        self._client: asyncio.Future[Client] | None = None
        self._client_tasks: set[asyncio.Task[None]] = set()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        atexit.register(self._close)

    def submit(self, method: str, *args: Any, **kwargs: Any) -> "Future[Any]":
        """Call a method of the SDK's client on the connection's thread. Any thread may do this."""

        async def send() -> Any:
            if self._client is None:
                self._client = self._loop.create_future()
                self._client_tasks.add(self._loop.create_task(self._keep_open(self._client)))
            opened = self._client
            try:
                client = await asyncio.shield(opened)
                return await getattr(client, method)(*args, **kwargs)
            except Exception as error:
                is_current = self._client is opened
                if is_current and (opened.exception() or "closed" in str(error).lower()):
                    self._client = None  # The next call starts the server again.
                raise  # Not retried: the tool may already have run.

        return asyncio.run_coroutine_threadsafe(send(), self._loop)

    async def _keep_open(self, opened: "asyncio.Future[Client]") -> None:
        """Open a client, put it in `opened`, and keep it open until this task is cancelled.

        The SDK requires that the task which opens a client also closes it.
        """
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
            auth = None
            if settings.api_key_env and (key := read_key(settings.api_key_env)):
                auth = BearerAuth(key)
            return Client(settings.url, auth=auth)
        program, *arguments = shlex.split(settings.command or "")
        env = {name: os.environ[name] for name in settings.env if name in os.environ}
        remember(*(value for name, value in env.items() if _SECRET_NAME.search(name)))
        return Client(
            StdioServerParameters(command=program, args=arguments, env=env, cwd=self._folder)
        )

    def _close(self) -> None:
        async def close() -> None:
            for task in self._client_tasks:
                task.cancel()
            await asyncio.gather(*self._client_tasks, return_exceptions=True)

        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(close(), self._loop).result(_STOP_TIMEOUT_S)


@dataclass
class McpTool(Tool):
    """Calls one tool of an MCP server."""

    spec: ToolSpec
    _connection: _Connection

    async def invoke(self, arguments: Json, call: Call, context: ToolContext) -> str:
        """Return the text of the server's result, or its structured content if it has no text."""
        future = self._connection.submit("call_tool", call.tool, arguments)
        result = await asyncio.wrap_future(future)
        text = "\n".join(map(_part_text, result.content)) or dump(result.structured_content)
        if result.is_error:
            raise ValueError(text)
        return text


def mcp_tools(settings: McpSettings, folder: Path) -> list[McpTool]:
    """Return a server's tools, or only those in `settings.tools`. A command starts in `folder`."""
    tools = _connect(settings.model_dump_json(), folder.absolute())
    names = [tool.spec.name for tool in tools]
    if missing := set(settings.tools) - set(names):
        raise InputError(
            f"environment.mcp: there is no tool {min(missing)}. It has: {', '.join(names)}."
        )
    return [tool for tool in tools if not settings.tools or tool.spec.name in settings.tools]


def _part_text(part: Any) -> str:
    """Return the text of one part of a result, or a placeholder such as `[image]`."""
    content = getattr(part, "resource", part)
    return getattr(content, "text", f"[{part.type}]")


@cache
def _connect(settings_json: str, folder: Path) -> list[McpTool]:
    """Connect to a server once, and return all its tools. JSON makes the settings hashable."""
    settings = McpSettings.model_validate_json(settings_json)
    connection = _Connection(settings, folder)
    try:
        return [McpTool(spec, connection) for spec in read_tools(_list_tools(connection))]
    except Exception as error:  # The SDK and its transports have no common error class.
        raise InputError(
            f"The MCP server {settings.url or settings.command} did not list its tools "
            f"({scrub(str(error)) or type(error).__name__}). Check that it starts by itself."
        ) from None


def _list_tools(connection: _Connection) -> list[Json]:
    """Return the definitions from every page of the server's tool list."""
    definitions: list[Json] = []
    cursor = None
    while True:
        page = connection.submit("list_tools", cursor=cursor).result(_START_TIMEOUT_S)
        definitions += [tool.model_dump(by_alias=True) for tool in page.tools]
        cursor = page.next_cursor
        if not page.tools or not cursor:
            return definitions
