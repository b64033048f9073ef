"""Runs batches in worker processes on this machine.

It uses loky, which needs no `__main__` guard in the user's script and can send closures to workers.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from itertools import chain, islice
from pickle import PicklingError
from typing import TypeVar

from reactune_serve.base.errors import InputError, ReactuneError

Batch = TypeVar("Batch")
Result = TypeVar("Result")

_MIN_BATCHES_FOR_POOL = 10
"""Fewer batches are done before the workers would have started."""
_MAX_DEFAULT_WORKERS = 8
_PENDING_BATCHES_PER_WORKER = 2
"""This many keep a worker busy, and limit how much of the input is in memory."""
_WORKER_IDLE_TIMEOUT_S = 10


def map_in_order(
    work: Callable[[Batch], Result], batches: Iterator[Batch], workers: int | None
) -> Iterator[Result]:
    """Yield the result of `work` for each batch, in order.

    With one worker, the work is done in this process. If `workers` is None, so is that of a small
    input, and a large input gets a worker for each core, up to a limit.
    """
    first_batches = list(islice(batches, _MIN_BATCHES_FOR_POOL))
    is_small = len(first_batches) < _MIN_BATCHES_FOR_POOL
    all_batches = chain(first_batches, batches)
    if workers == 1 or (workers is None and is_small):
        yield from map(work, all_batches)
    else:
        yield from _map_in_pool(work, all_batches, workers)


def _map_in_pool(
    work: Callable[[Batch], Result], batches: Iterator[Batch], workers: int | None
) -> Iterator[Result]:
    import loky

    workers = workers or min(loky.cpu_count(), _MAX_DEFAULT_WORKERS)
    pool = loky.get_reusable_executor(workers, timeout=_WORKER_IDLE_TIMEOUT_S)
    pending: deque[Future[Result]] = deque()
    try:
        for batch in batches:
            pending.append(pool.submit(work, batch))
            if len(pending) > _PENDING_BATCHES_PER_WORKER * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor:
        raise ReactuneError("A worker process died. Run again with data.workers=1.") from None
    except PicklingError:
        raise InputError("A filter cannot be sent to a worker. Set data.workers=1.") from None
    finally:
        if pending:  # The work stopped early, so nobody will read these results.
            pool.shutdown(kill_workers=True)
