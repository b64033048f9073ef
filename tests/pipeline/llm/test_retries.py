"""The client's waits between attempts. The transport and the clock are fakes."""

import asyncio
from types import SimpleNamespace

import httpx2
import pytest

from reactune.llm import retries
from reactune.llm.client import Endpoint, EndpointError, RejectedError, RequestError

ATTEMPT_S = 3


@pytest.fixture
def log(monkeypatch):
    """Records each attempt, each wait and what `on_retry` gets, without any real waiting."""
    log = SimpleNamespace(now=0.0, attempts=0, waits=[], seconds_lost=[])

    async def sleep(seconds):
        log.waits.append(seconds)
        log.now += seconds

    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: log.now))
    return log


def send(log, outcome, **options):
    """Send one request to a server that answers every attempt with `outcome`, or raises it."""

    def respond(request):
        log.attempts += 1
        log.now += ATTEMPT_S
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    async def run():
        transport = httpx2.MockTransport(respond)
        async with Endpoint("http://localhost/v1", "m", transport=transport, **options) as endpoint:
            await endpoint.complete({"messages": []}, on_retry=log.seconds_lost.append)

    asyncio.run(run())


def test_waits_double_with_jitter_up_to_the_cap(log):
    with pytest.raises(RequestError, match="503"):
        send(log, httpx2.Response(503), retries=5, max_wait_s=2.8)
    shares = [wait / base for wait, base in zip(log.waits[:3], (0.5, 1, 2), strict=True)]
    assert all(0.75 <= share <= 1.25 for share in shares)
    assert len(set(shares)) == 3
    assert log.waits[3:] == [2.8, 2.8]
    assert log.seconds_lost == pytest.approx([ATTEMPT_S + wait for wait in log.waits])


@pytest.mark.parametrize(("header", "low", "high"), [("7", 7, 7), ("0", 0.375, 0.625)])
def test_a_positive_retry_after_replaces_the_backoff(log, header, low, high):
    with pytest.raises(RequestError, match="429"):
        send(log, httpx2.Response(429, headers={"Retry-After": header}), retries=1)
    (wait,) = log.waits
    assert low <= wait <= high


@pytest.mark.parametrize(
    ("outcome", "error", "attempts"),
    [
        *((httpx2.Response(status), RequestError, 3) for status in (408, 409, 429, 500)),
        (httpx2.ReadTimeout("slow"), RequestError, 3),
        (httpx2.ConnectError("refused"), EndpointError, 3),
        (httpx2.Response(400), RejectedError, 1),
        (httpx2.Response(401), EndpointError, 1),
        (httpx2.Response(503, headers={"Retry-After": "61"}), EndpointError, 1),
        (asyncio.CancelledError(), asyncio.CancelledError, 1),
    ],
)
def test_which_failures_are_retried(log, outcome, error, attempts):
    with pytest.raises(error):
        send(log, outcome, retries=2)
    assert (log.attempts, len(log.seconds_lost)) == (attempts, attempts - 1)


def test_the_waits_for_a_limit_per_minute_outlast_the_minute(log):
    message = "You exceeded your current quota. Tokens per minute."
    with pytest.raises(RequestError, match="429"):
        send(log, httpx2.Response(429, json={"error": {"message": message}}))
    assert sum(log.waits) > 60 >= max(log.waits)
