"""A client for any OpenAI-compatible chat endpoint, and the only layer that retries."""

import json
import re
from dataclasses import replace
from functools import partial
from typing import Any, Self
from urllib.parse import quote

import httpx2

from reactune.dialects.base import message_text
from reactune.llm.quirks import Quirks
from reactune.llm.retries import OnRetry, TransientError, parse_retry_after, with_retries
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.secrets import read_key, scrub
from reactune_serve.base.urls import is_loopback_url
from reactune_serve.protocols.replies import Reply, read_reply
from reactune_serve.protocols.usage import Usage, total_usage

TASK_HEADER = "X-Reactune-Task"

_MAX_ADAPTATIONS = 8
_TRANSIENT_STATUSES = (408, 409, 429)  # Every 5xx is retried too.
_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credit)|exceeded your current quota|credit balance|arrear"
    r"|billing[_ ]hard|余额不足|欠费",
    re.IGNORECASE,
)
_CONTEXT = re.compile(r"context[_ ](length|window)|maximum model length|prompt is too long", re.I)


class EndpointError(InputError):
    """No request can succeed until the user mends something."""


class RequestError(Exception):
    """This request failed; others may not."""


class RejectedError(RequestError):
    """The server refused this request as it is written, so another try would not help."""


class ContextFullError(RejectedError):
    """The history no longer fits the model."""


class Endpoint:
    """One model behind a base URL. Use it as an async context manager."""

    def __init__(
        self,
        base_url: str,
        model: str | None = None,
        *,
        api_key_env: str | None = None,
        thinking: bool = False,
        retries: int = 4,
        max_wait_s: float = 60,
        request_timeout_s: float = 300,
        transport: httpx2.AsyncBaseTransport | None = None,
        section: str = "teacher",
    ) -> None:
        """`section` is where a message tells the user to mend the config."""
        self._section = section
        self.base_url = base_url.rstrip("/").removesuffix("/chat/completions")
        self.model = model
        self._key_env, self._retries, self._max_wait_s = api_key_env, retries, max_wait_s
        self._key = read_key(api_key_env) if api_key_env else None
        self._quirks = Quirks(dropped={"stop"} if thinking else set())
        self._http = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(request_timeout_s, connect=10),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
            trust_env=not is_loopback_url(base_url),
            transport=transport,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def model_name(self) -> str:
        """The model that was named, else the only one that the endpoint lists."""
        if self.model is None:
            response = await self._send("GET", "/models", None, {}, lambda _: None)
            listed = _json(response).get("data") or []
            if len(listed) != 1:
                raise EndpointError(
                    f"Set {self._section}.model: {self.base_url} lists {len(listed)} models."
                )
            self.model = str(listed[0]["id"])
        return self.model

    async def identity(self) -> list[str | None]:
        """Who answers, and who asks. It holds the key, so only its hash may be stored."""
        return [self.base_url, await self.model_name(), self._key]

    async def complete(
        self, request: Json, task_id: str = "", on_retry: OnRetry = lambda _: None
    ) -> Reply:
        """Send a chat request. `on_retry` is told the seconds that each failed try cost."""
        request = {"model": await self.model_name(), **request}
        wasted: list[Usage | None] = []
        for _ in range(_MAX_ADAPTATIONS):
            body = self._quirks.apply(request)
            headers = {TASK_HEADER: quote(task_id)} if task_id else {}
            response = await self._send("POST", "/chat/completions", body, headers, on_retry)
            if response.is_success:
                reply = self._read(body, response)
                stopped_in_thought = "stop" in body and "stop" in self._quirks.dropped
                if stopped_in_thought and not _said_something(reply.message):
                    wasted.append(reply.usage)
                    continue
                return replace(reply, usage=total_usage([*wasted, reply.usage]))
            param, text = _error(response)
            if _CONTEXT.search(response.text):
                raise ContextFullError(text)
            self._quirks.learn_from_rejection(body, param, text)
            if self._quirks.apply(request) == body:
                break
        raise RejectedError(f"HTTP {response.status_code}: {_error(response)[1]}")

    def _read(self, body: Json, response: httpx2.Response) -> Reply:
        payload = _json(response)
        try:
            choice = payload["choices"][0]
            message, usage = dict(choice["message"]), dict(payload.get("usage") or {})
            read = read_reply(payload)
        except (LookupError, TypeError, ValueError):
            raise RequestError(f"the reply is no chat completion: {_error(response)[1]}") from None
        self._quirks.learn_from_reply(message, usage)
        reply = read or Reply(message, choice.get("finish_reason"))
        return replace(reply, message=message, request=body)

    async def _send(
        self, method: str, path: str, body: Json | None, headers: Json, on_retry: OnRetry
    ) -> httpx2.Response:
        """Return a success, or a rejection of the request itself. Retry or raise anything else."""
        attempt = partial(self._send_once, method, path, body, headers)
        return await with_retries(attempt, self._retries, self._max_wait_s, on_retry)

    async def _send_once(
        self, method: str, path: str, body: Json | None, headers: Json
    ) -> httpx2.Response:
        """Make one attempt. Raise `TransientError` if another attempt may succeed."""
        url = self.base_url + path
        try:
            response = await self._http.request(method, url, json=body, headers=headers)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            message = (
                f"Cannot reach {self.base_url} ({error or 'timed out'}). "
                "Check that the server is running and that the base URL is right."
            )
            raise TransientError(EndpointError(message)) from None
        except httpx2.HTTPError as error:
            message = scrub(f"{type(error).__name__}: {error}")
            raise TransientError(RequestError(message)) from None
        self._raise_if_hopeless(response)
        if response.status_code < 500 and response.status_code not in _TRANSIENT_STATUSES:
            return response
        failure = RequestError(f"HTTP {response.status_code}: {_error(response)[1]}")
        raise TransientError(failure, self._requested_wait(response))

    def _requested_wait(self, response: httpx2.Response) -> float | None:
        """Return the seconds in `Retry-After`. Raise `EndpointError` if that is too long."""
        seconds = parse_retry_after(response.headers.get("retry-after", ""))
        if not seconds or seconds <= self._max_wait_s:
            return seconds
        fix = "Run again after that"
        if self._section == "teacher":
            fix += ", or raise teacher.max_wait_s"
        raise EndpointError(f"{self.base_url} asks for a wait of {seconds:.0f} seconds. {fix}.")

    def _raise_if_hopeless(self, response: httpx2.Response) -> None:
        status = response.status_code
        if response.is_success:
            return
        text = _error(response)[1]
        if status == 402 or (status < 500 and _QUOTA.search(response.text)):
            fix = "The quota is used up. Add credit and run again."
        elif status in (401, 403) or (status == 400 and re.search("api[ _]key", text, re.I)):
            variable = f"${self._key_env}" if self._key_env else "the variable in api_key_env"
            fix = (
                f"Check the API key in {variable}."
                if self._key
                else f"Put an API key in {variable}."
            )
        elif status in (404, 405) or response.is_redirect:
            fix = "Check the model's name, and the base URL, which usually ends in /v1."
        else:
            return
        raise EndpointError(f"{self.base_url} answered HTTP {status} ({text}). {fix}")


def _said_something(message: Json) -> bool:
    text = message_text(message)
    unclosed = "<think>" in text and "</think>" not in text
    return bool(message.get("tool_calls") or (text.strip() and not unclosed))


def _json(response: httpx2.Response) -> Json:
    try:
        payload = json.loads(scrub(response.text))
        # Half of a surrogate pair, from a reply cut inside an emoji, could not be stored.
        payload = json.loads(json.dumps(payload, ensure_ascii=False).encode(errors="replace"))
    except ValueError:
        return {}
    payload = payload[0] if isinstance(payload, list) and payload else payload
    return payload if isinstance(payload, dict) else {}


def _error(response: httpx2.Response) -> tuple[str | None, str]:
    payload = _json(response)
    error: Any = payload.get("error", payload)
    fields = error if isinstance(error, dict) else {"message": error}
    text = str(fields.get("message") or scrub(response.text))
    return fields.get("param"), " ".join(text.split())[:300]
