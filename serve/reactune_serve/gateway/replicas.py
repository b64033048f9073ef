"""Asks one of the servers that run the student."""

import asyncio
import time
import zlib
from collections.abc import Sequence

import aiohttp
import orjson

from reactune_serve.base.json_values import Json
from reactune_serve.gateway.cascade import (
    STUDENT_DOWN,
    STUDENT_REFUSED,
    STUDENT_SLOW,
    EscalationError,
)
from reactune_serve.protocols.replies import Reply, read_reply

_REST_S = 5
"""How long a replica that failed is tried last."""


class Replicas:
    def __init__(self, http: aiohttp.ClientSession, key: str | None, timeout_s: float) -> None:
        self._http, self._timeout_s = http, timeout_s
        self._headers = {"content-type": "application/json"}
        self._headers |= {"authorization": f"Bearer {key}"} if key else {}
        self._failed_at: dict[str, float] = {}

    async def ask(self, urls: Sequence[str], run_key: str, request: Json) -> Reply:
        """A run stays on one replica, which has its prefix cached, for as long as that is up."""

        def rank(url: str) -> tuple[bool, int]:
            resting = time.monotonic() - self._failed_at.get(url, -_REST_S) < _REST_S
            return resting, zlib.crc32(url.encode() + run_key.encode()) * 2654435761 % 2**32

        body, failure = (
            orjson.dumps(request),
            EscalationError(STUDENT_DOWN, detail="There is no replica."),
        )
        deadline = asyncio.get_running_loop().time() + self._timeout_s
        for url in sorted(urls, key=rank):
            try:
                async with asyncio.timeout_at(deadline):
                    return await self._ask(url, body)
            except TimeoutError:
                self._failed_at[url] = time.monotonic()
                raise EscalationError(
                    STUDENT_SLOW, detail=f"{url} gave no reply in time."
                ) from None
            except aiohttp.ClientError as error:
                self._failed_at[url] = time.monotonic()
                failure = EscalationError(
                    STUDENT_DOWN, detail=f"{url} failed ({type(error).__name__})."
                )
        raise failure

    async def _ask(self, url: str, body: bytes) -> Reply:
        target = f"{url.rstrip('/')}/chat/completions"
        async with self._http.post(
            target, data=body, headers=self._headers, allow_redirects=False
        ) as response:
            text = await response.text(errors="replace")
            if response.status in (400, 413, 422):  # Above all, a history that is too long.
                raise EscalationError(STUDENT_REFUSED, detail=text[:300])
            response.raise_for_status()
        if reply := read_reply(text):
            return reply
        raise aiohttp.ClientPayloadError
