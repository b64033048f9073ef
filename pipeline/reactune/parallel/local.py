"""The processes of this machine. loky needs no `__main__` guard and can send them closures."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from itertools import chain, islice
from pickle import PicklingError
from typing import TypeVar

from reactune_serve.base.errors import InputError, ReactuneError

Batch = TypeVar("Batch")
Result = TypeVar("Result")

_WORTH_A_POOL = 10
"""Fewer batches are done before the workers would have started."""
_MAX_WORKERS, _IDLE_S = 8, 10


def map_in_order(
    work: Callable[[Batch], Result], batches: Iterator[Batch], workers: int | None
) -> Iterator[Result]:
    first = list(islice(batches, _WORTH_A_POOL))
    if workers == 1 or (workers is None and len(first) < _WORTH_A_POOL):
        yield from map(work, chain(first, batches))
        return
    import loky

    workers = workers or min(loky.cpu_count(), _MAX_WORKERS)
    pool = loky.get_reusable_executor(workers, timeout=_IDLE_S)
    pending: deque[Future[Result]] = deque()
    try:
        for batch in chain(first, batches):
            pending.append(pool.submit(work, batch))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor:
        raise ReactuneError("A worker process died. Run again with data.workers=1.") from None
    except PicklingError:
        raise InputError("A filter cannot be sent to a worker. Set data.workers=1.") from None
    finally:
        if pending:
            pool.shutdown(kill_workers=True)
