"""Retries a request that failed for a passing reason, with exponential backoff."""

import random
import re
import time
from collections.abc import Awaitable, Callable
from email.utils import parsedate_to_datetime
from typing import TypeVar

import tenacity

Result = TypeVar("Result")

OnRetry = Callable[[float], None]
"""Is called before each retry with the seconds lost: the failed attempt plus the coming wait."""

_DOUBLING = tenacity.wait_exponential()
_JITTER = 0.25


class TransientError(Exception):
    """An attempt failed, but a later one may succeed.

    `failure` is the error to raise when no retry is left. `retry_after_s` is the wait that the
    server asked for, if any. Otherwise the waits start at `first_wait_s`.
    """

    def __init__(
        self, failure: Exception, retry_after_s: float | None = None, first_wait_s: float = 0.5
    ) -> None:
        super().__init__(failure)
        self.failure = failure
        self.retry_after_s = retry_after_s
        self.first_wait_s = first_wait_s


async def with_retries(
    attempt: Callable[[], Awaitable[Result]], retries: int, max_wait_s: float, on_retry: OnRetry
) -> Result:
    """Await `attempt`, and repeat it up to `retries` times while it raises `TransientError`.

    The wait is the one that the server asked for. Otherwise it doubles each time,
    up to `max_wait_s`.
    """
    started = 0.0

    async def timed_attempt() -> Result:
        nonlocal started
        started = time.monotonic()
        return await attempt()

    def choose_wait(state: tenacity.RetryCallState) -> float:
        assert state.outcome
        error = state.outcome.exception()
        assert isinstance(error, TransientError)
        if error.retry_after_s:
            return error.retry_after_s
        # The jitter keeps requests that failed together from all returning together.
        jitter = random.uniform(1 - _JITTER, 1 + _JITTER)
        return min(error.first_wait_s * _DOUBLING(state) * jitter, max_wait_s)

    def report_retry(state: tenacity.RetryCallState) -> None:
        on_retry(time.monotonic() - started + state.upcoming_sleep)

    # An AsyncRetrying holds the state of one call, so concurrent requests cannot share it.
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(TransientError),
        stop=tenacity.stop_after_attempt(retries + 1),
        wait=choose_wait,
        before_sleep=report_retry,
        reraise=True,
    )
    try:
        return await retrying(timed_attempt)
    except TransientError as error:
        raise error.failure from None


def parse_retry_after(header: str) -> float | None:
    """Return the seconds that a `Retry-After` header asks for. It holds a number or a date."""
    header = header.strip()
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    try:
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    except ValueError:
        return None
