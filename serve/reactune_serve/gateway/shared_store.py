"""Holds what several gateways share in Redis: the route, the spend and the open reservations."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import orjson
import redis
import redis.asyncio

from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import read_key, scrub
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.gateway.state import Spend

Room = Literal["reserved", "wait", "full"]

_Arguments = list[str | bytes | float]

_TIMEOUT_S = 2
_RESERVATION_S = 15
"""A gateway renews its reservations twice a second. Those of a dead one end after this."""
_SPEND_KEPT_S = 400 * 86_400

# Each script runs as one step, so two gateways cannot both take the last of the cap.
_RESERVE = """
local id, cost, cap, seconds = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local now = tonumber(redis.call('TIME')[1])
local used = tonumber(redis.call('HGET', KEYS[1], 'usd') or 0)
if used >= cap then return 'full' end
local open = redis.call('HGETALL', KEYS[2])
for i = 1, #open, 2 do
  local usd, ends = string.match(open[i + 1], '(%S+) (%S+)')
  if tonumber(ends) < now then redis.call('HDEL', KEYS[2], open[i])
  else used = used + tonumber(usd) end
end
if used >= cap then return 'wait' end
redis.call('HSET', KEYS[2], id, cost .. ' ' .. (now + seconds))
return 'reserved'
"""
_SETTLE = """
local ends = tonumber(redis.call('TIME')[1]) + tonumber(ARGV[5])
local usd = redis.call('HINCRBYFLOAT', KEYS[1], 'usd', ARGV[1])
local estimated = redis.call('HINCRBYFLOAT', KEYS[1], 'estimated_usd', ARGV[2])
redis.call('EXPIRE', KEYS[1], ARGV[6])
for _, id in ipairs(cjson.decode(ARGV[3])) do redis.call('HDEL', KEYS[2], id) end
for id, cost in pairs(cjson.decode(ARGV[4])) do
  redis.call('HSET', KEYS[2], id, cost .. ' ' .. ends)
end
return {usd, estimated}
"""


class StoreDownError(Exception):
    """The store did not answer, or refused. The message holds no password."""


def check_store(settings: GatewaySettings) -> None:
    """Raise `InputError` unless the store answers."""
    try:
        with _as_store_error(), redis.Redis.from_url(**_connection(settings)) as client:
            client.ping()
    except StoreDownError as error:
        raise InputError(
            f"gateway.store: {settings.store} cannot be used ({error}). Start Redis there, put its "
            f"password in ${settings.store_password_env}, or unset gateway.store."
        ) from None


class SharedStore:
    """One gateway's connection. Each method raises `StoreDownError` if the store fails."""

    def __init__(self, settings: GatewaySettings) -> None:
        pool = redis.asyncio.BlockingConnectionPool.from_url(**_connection(settings))
        self._client = redis.asyncio.Redis.from_pool(pool)
        self._prefix = f"{{{settings.store_prefix}}}:v1"  # Braces keep the keys on one node.
        self._reserve = self._client.register_script(_RESERVE)
        self._settle = self._client.register_script(_SETTLE)

    async def close(self) -> None:
        """Close the connections."""
        await self._client.aclose()

    async def read_routes(self) -> str | None:
        """Return the JSON that a gateway has last written, or None if there is none."""
        with _as_store_error():
            text = await self._client.get(f"{self._prefix}:routes")
        return None if text is None else str(text)

    async def write_routes(self, text: str) -> None:
        """Replace the routes of all gateways."""
        with _as_store_error():
            await self._client.set(f"{self._prefix}:routes", text)

    async def reserve(self, period: str, request_id: str, usd: float, cap_usd: float) -> Room:
        """Count a request's likely cost towards the cap, if the cap leaves room."""
        with _as_store_error():
            arguments: _Arguments = [request_id, usd, cap_usd, _RESERVATION_S]
            room: Room = await self._reserve(self._spend_keys(period), arguments)
        return room

    async def settle(self, added: Spend, ended: list[str], still_open: dict[str, float]) -> Spend:
        """Add to a period's spend, end or renew reservations, and return the period's total."""
        lists = [orjson.dumps(ended), orjson.dumps(still_open)]
        arguments: _Arguments = [
            added.usd,
            added.estimated_usd,
            *lists,
            _RESERVATION_S,
            _SPEND_KEPT_S,
        ]
        with _as_store_error():
            usd, estimated_usd = await self._settle(self._spend_keys(added.period), arguments)
        return Spend(period=added.period, usd=usd, estimated_usd=estimated_usd)

    def _spend_keys(self, period: str) -> list[str]:
        return [f"{self._prefix}:spend:{period}", f"{self._prefix}:reservations"]


def _connection(settings: GatewaySettings) -> Json:
    return {
        "url": settings.store,
        "password": read_key(settings.store_password_env),
        "decode_responses": True,
        "socket_timeout": _TIMEOUT_S,
        "socket_connect_timeout": _TIMEOUT_S,
    }


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, OSError, ValueError) as error:
        raise StoreDownError(scrub(str(error)).rstrip(".")) from None
