"""A client for any OpenAI-compatible chat endpoint. No layer above it retries a request."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self
from urllib.parse import quote

import httpx2

from reactune.dialects.base import message_text
from reactune.llm.quirks import Quirks
from reactune.llm.quotas import read_quota, wait_in_body
from reactune.llm.retries import OnRetry, TransientError, parse_retry_after, with_retries
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import read_key, scrub
from reactune_serve.base.urls import is_loopback_url
from reactune_serve.protocols.replies import Reply, read_reply
from reactune_serve.protocols.requests import token_limit
from reactune_serve.protocols.usage import Usage, total_usage

TASK_HEADER = "X-Reactune-Task"

_MAX_ADAPTATIONS = 8
_MAX_ERROR_CHARS = 300
_CONNECT_TIMEOUT_S = 10
_KEEPALIVE_S = 2
_TRANSIENT_STATUSES = (408, 409, 429)  # Every 5xx is retried too.
_MINUTE_LIMIT_FIRST_WAIT_S = 6
"""With the usual four retries, the waits then add up to more than a minute."""
_CONTEXT_FULL = re.compile(
    r"context[_ ](length|window)|maximum model length|prompt is too long", re.IGNORECASE
)
_API_KEY = re.compile("api[ _]key", re.IGNORECASE)


class EndpointError(InputError):
    """No request can succeed until the user fixes something, such as the key or the URL."""


class RequestError(Exception):
    """This request failed, but other requests may succeed."""


class RejectedError(RequestError):
    """The server refused this request as it is written, so another try would not help."""


class ContextFullError(RejectedError):
    """The history no longer fits the model."""


class Endpoint:
    """Sends chat requests to one model at a base URL. Use it as an async context manager.

    `thinking` declares a reasoning model, which is never sent `stop`. `section` is the part of the
    config that error messages tell the user to fix. With `limit_setting`, the name of the setting
    for `max_tokens`, a reply that spends all its tokens on reasoning is an error.
    """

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
        limit_setting: str | None = None,
    ) -> None:
        self._limit_setting = limit_setting
        self._has_answered = False
        self._has_reported_limit = False
        self._section = section
        self.base_url = base_url.rstrip("/").removesuffix("/chat/completions")
        self.model = model
        self._retries = retries
        self._max_wait_s = max_wait_s
        self._key_env = api_key_env
        self._key = read_key(api_key_env) if api_key_env else None
        self._quirks = Quirks()
        if thinking:
            self._quirks.dropped.add("stop")
        self._http = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(request_timeout_s, connect=_CONNECT_TIMEOUT_S),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=_KEEPALIVE_S),
            trust_env=not is_loopback_url(base_url),
            transport=transport,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def model_name(self) -> str:
        """Return the model's name. If none was set, use the only model that the endpoint lists."""
        if self.model is None:
            response = await self._send("GET", "/models", None, {}, lambda _: None)
            models = _read_json(response).get("data") or []
            if len(models) != 1:
                raise EndpointError(
                    f"Set {self._section}.model: {self.base_url} lists {len(models)} models."
                )
            self.model = str(models[0]["id"])
        return self.model

    async def identity(self) -> list[str | None]:
        """Return the URL, the model and the API key. Because of the key, store only its hash."""
        return [self.base_url, await self.model_name(), self._key]

    async def complete(
        self, request: Json, task_id: str = "", on_retry: OnRetry = lambda _: None
    ) -> Reply:
        """Send a chat request and return the reply, which holds the request as it was sent.

        If the server rejects a parameter, the request is adapted and sent again. `on_retry` gets
        the seconds that each failed attempt and its wait cost.
        """
        request = {"model": await self.model_name(), **request}
        headers = {TASK_HEADER: quote(task_id)} if task_id else {}
        discarded_usage: list[Usage | None] = []
        for _ in range(_MAX_ADAPTATIONS):
            body = self._quirks.apply(request)
            response = await self._send("POST", "/chat/completions", body, headers, on_retry)
            if response.is_success:
                reply = self._read_reply(body, response)
                self._check_reasoning_fits(body, reply)
                may_have_stopped_in_reasoning = "stop" in body and "stop" in self._quirks.dropped
                if may_have_stopped_in_reasoning and not _has_output(reply.message):
                    discarded_usage.append(reply.usage)
                    continue
                return replace(reply, usage=total_usage([*discarded_usage, reply.usage]))
            text = _error_text(response)
            if _CONTEXT_FULL.search(response.text):
                raise ContextFullError(text)
            self._quirks.learn_from_rejection(body, _error_fields(response).get("param"), text)
            if self._quirks.apply(request) == body:  # There is nothing new to try.
                break
        raise RejectedError(f"HTTP {response.status_code}: {_error_text(response)}")

    def _check_reasoning_fits(self, body: Json, reply: Reply) -> None:
        """Raise if a reply was cut off inside its reasoning. Asking again would only cost more.

        That stops the command if the model has never answered. Otherwise it fails one run.
        """
        if _has_output(reply.message):
            self._has_answered = True
        elif reply.cut_off and self._limit_setting:
            message = (
                f"{self.model} spent all {token_limit(body) or 'its'} tokens of a reply on "
                f"reasoning, and wrote no step. Raise {self._limit_setting}."
            )
            if not self._has_answered:
                raise EndpointError(message)
            if not self._has_reported_limit:
                note(message)
            self._has_reported_limit = True
            raise RequestError(message)

    def _read_reply(self, body: Json, response: httpx2.Response) -> Reply:
        """Read a successful response to `body`, and learn from it whether the model reasons."""
        payload = _read_json(response)
        try:
            choice = payload["choices"][0]
            message = dict(choice["message"])
            usage = dict(payload.get("usage") or {})
            reply = read_reply(payload)
        except (LookupError, TypeError, ValueError):
            text = _error_text(response)
            raise RequestError(f"the reply is no chat completion: {text}") from None
        self._quirks.learn_from_reply(message, usage)
        reply = reply or Reply(message, choice.get("finish_reason"))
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
                f"Cannot reach {self.base_url} ({str(error) or 'timed out'}). "
                "Check that the server is running and that the base URL is right."
            )
            raise TransientError(EndpointError(message)) from None
        except httpx2.HTTPError as error:
            message = scrub(f"{type(error).__name__}: {error}")
            raise TransientError(RequestError(message)) from None
        response = _with_true_status(response)
        self._raise_for_quota(response)
        self._raise_if_fatal(response)
        if response.status_code < 500 and response.status_code not in _TRANSIENT_STATUSES:
            return response
        failure = RequestError(f"HTTP {response.status_code}: {_error_text(response)}")
        raise TransientError(failure, self._requested_wait(response))

    def _requested_wait(self, response: httpx2.Response) -> float | None:
        """Return the seconds that the server asks for. Raise `EndpointError` if too many."""
        header = response.headers.get("retry-after", "")
        seconds = parse_retry_after(header) or wait_in_body(response.text)
        if not seconds or seconds <= self._max_wait_s:
            return seconds
        fix = "Run again after that"
        if self._section == "teacher":
            fix += ", or raise teacher.max_wait_s"
        raise EndpointError(f"{self.base_url} asks for a wait of {seconds:.0f} seconds. {fix}.")

    def _raise_for_quota(self, response: httpx2.Response) -> None:
        """Raise if the response is about a quota: `TransientError` if waiting may help."""
        quota = read_quota(response.status_code, response.text)
        if quota is None:
            return
        answer = f"HTTP {response.status_code} ({_error_text(response)})"
        if quota == "minute":
            wait_s = self._requested_wait(response)
            raise TransientError(RequestError(answer), wait_s, _MINUTE_LIMIT_FIRST_WAIT_S)
        fix = "The quota is used up. Add credit and run again."
        if quota == "day":
            fix = "The quota for today is used up. Run again tomorrow, or raise the quota."
        error = EndpointError(f"{self.base_url} answered {answer}. {fix}")
        if quota == "unclear":
            raise TransientError(error, self._requested_wait(response))
        raise error

    def _raise_if_fatal(self, response: httpx2.Response) -> None:
        """Raise `EndpointError` if the response shows that every request will fail."""
        if response.is_success:
            return
        status = response.status_code
        text = _error_text(response)
        if status in (401, 403) or (status == 400 and _API_KEY.search(text)):
            fix = self._key_advice()
        elif status in (404, 405) or response.is_redirect:
            fix = "Check the model's name, and the base URL, which usually ends in /v1."
        else:
            return
        raise EndpointError(f"{self.base_url} answered HTTP {status} ({text}). {fix}")

    def _key_advice(self) -> str:
        variable = f"${self._key_env}" if self._key_env else "the variable in api_key_env"
        if self._key:
            return f"Check the API key in {variable}."
        return f"Put an API key in {variable}."


def _with_true_status(response: httpx2.Response) -> httpx2.Response:
    """Turn a success that holds an error into that error.

    A router such as OpenRouter sends its status before the provider behind it has failed.
    """
    if not response.is_success or '"error"' not in response.text:
        return response
    payload = _read_json(response)
    error = payload.get("error")
    with suppress(LookupError, TypeError, AttributeError):
        choice = payload["choices"][0]
        error = error or choice.get("error") or choice.get("finish_reason") == "error"
    if not error:
        return response
    if not isinstance(error, dict):
        error = {"message": scrub(response.text)}
    status = 502
    if re.fullmatch(r"[45]\d\d", str(error.get("code"))):
        status = int(error["code"])
    headers = {"retry-after": response.headers.get("retry-after", "")}
    return httpx2.Response(
        status, headers=headers, text=json.dumps({"error": error}, ensure_ascii=False)
    )


def _has_output(message: Json) -> bool:
    """Return whether a message has a call, or text that does not end inside its reasoning."""
    if message.get("tool_calls"):
        return True
    text = message_text(message)
    if "<think>" in text and "</think>" not in text:
        return False
    return bool(text.strip())


def _read_json(response: httpx2.Response) -> Json:
    """Return the response's JSON object without any API key, or `{}` if it has no object."""
    try:
        payload = json.loads(scrub(response.text))
        # A reply cut inside an emoji has half of a surrogate pair, which could not be stored.
        payload = json.loads(json.dumps(payload, ensure_ascii=False).encode(errors="replace"))
    except ValueError:
        return {}
    if isinstance(payload, list) and payload:  # Some providers wrap the object in a list.
        payload = payload[0]
    if isinstance(payload, dict):
        return payload
    return {}


def _error_fields(response: httpx2.Response) -> Json:
    """Return the fields of an error response, such as `message` and `param`."""
    payload = _read_json(response)
    error = payload.get("error", payload)
    if isinstance(error, dict):
        return error
    return {"message": error}


def _error_text(response: httpx2.Response) -> str:
    """Return an error response's message as one short line."""
    text = str(_error_fields(response).get("message") or scrub(response.text))
    return " ".join(text.split())[:_MAX_ERROR_CHARS]
