"""Runs a user's blocking code without blocking the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def in_thread(work: Callable[[], Any]) -> "asyncio.Future[Any]":
    """Start `work` in a new thread, and return a future for its result.

    Unlike with `asyncio.to_thread`, work that hangs does not keep the process alive.
    """
    future: Future[Any] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except (SystemExit, StopIteration) as error:  # These would stop the event loop.
                future.set_exception(RuntimeError(repr(error)))
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
