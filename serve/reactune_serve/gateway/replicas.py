"""Sends a request to one of the servers that run the students."""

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

_COOL_DOWN_S = 5
"""For this long after a replica has failed, it is tried last."""
_HASH_MULTIPLIER = 2654435761
"""Knuth's multiplier. A CRC alone is linear, and would spread the runs unevenly."""
_REFUSAL_STATUSES = (400, 413, 422)
"""The request itself is at fault, most often because its history is too long."""
_MAX_DETAIL_LENGTH = 300


class Replicas:
    """A client for the students' servers, which remembers those that failed recently."""

    def __init__(self, http: aiohttp.ClientSession, key: str | None, timeout_s: float) -> None:
        self._http = http
        self._timeout_s = timeout_s
        self._headers = {"content-type": "application/json"}
        if key:
            self._headers["authorization"] = f"Bearer {key}"
        self._failed_at: dict[str, float] = {}

    async def ask(self, urls: Sequence[str], run_key: str, request: Json) -> Reply:
        """Try each of `urls` until one replies. Raises `EscalationError` if none does in time.

        A run stays on one replica for as long as that is up, because it has the prefix cached.
        """
        body = orjson.dumps(request)
        last_failure = "There is no replica."
        deadline = asyncio.get_running_loop().time() + self._timeout_s
        for url in sorted(urls, key=lambda url: self._rank(url, run_key)):
            try:
                async with asyncio.timeout_at(deadline):
                    return await self._post(url, body)
            except TimeoutError:
                self._failed_at[url] = time.monotonic()
                detail = f"{url} gave no reply in time."
                raise EscalationError(STUDENT_SLOW, detail=detail) from None
            except aiohttp.ClientError as error:
                self._failed_at[url] = time.monotonic()
                last_failure = f"{url} failed ({type(error).__name__})."
        raise EscalationError(STUDENT_DOWN, detail=last_failure)

    def _rank(self, url: str, run_key: str) -> tuple[bool, int]:
        """Sort healthy replicas first, and among them by a hash of the replica and the run."""
        failed_at = self._failed_at.get(url)
        failed_recently = failed_at is not None and time.monotonic() - failed_at < _COOL_DOWN_S
        checksum = zlib.crc32(url.encode() + run_key.encode())
        return failed_recently, checksum * _HASH_MULTIPLIER % 2**32

    async def _post(self, url: str, body: bytes) -> Reply:
        target = f"{url.rstrip('/')}/chat/completions"
        async with self._http.post(
            target, data=body, headers=self._headers, allow_redirects=False
        ) as response:
            text = await response.text(errors="replace")
            if response.status in _REFUSAL_STATUSES:
                raise EscalationError(STUDENT_REFUSED, detail=text[:_MAX_DETAIL_LENGTH])
            response.raise_for_status()
        reply = read_reply(text)
        if reply is None:
            raise aiohttp.ClientPayloadError
        return reply
