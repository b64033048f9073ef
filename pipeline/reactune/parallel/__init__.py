"""Spreads a data stage over processes or a Ray cluster. Results always come back in order."""

import gc
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from reactune.config.data import DataSettings
from reactune.parallel import local
from reactune_serve.base.errors import require_extra

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCH_ITEMS, _BATCH_CHARACTERS = 500, 1 << 20


def map_batches(
    work: Callable[[list[Item]], Result],
    items: Iterable[Item],
    size: Callable[[Item], int],
    settings: DataSettings,
) -> Iterator[Result]:
    """Call `work` on batches of `items`, few of which are in memory at a time."""
    work = partial(_uncollected, work)
    if settings.engine == "local":
        return local.map_in_order(work, _batches(items, size), settings.workers)
    require_extra("ray", "ray", "pyarrow")
    from reactune.parallel import cluster

    return cluster.map_in_order(work, _batches(items, size), settings)


def _uncollected(work: Callable[[list[Item]], Result], batch: list[Item]) -> Result:
    """A batch makes many objects and no cycles, so searching for cycles is time lost."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        return work(batch)
    finally:
        if enabled:
            gc.enable()


def _batches(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size(item)
        if len(batch) == _BATCH_ITEMS or total >= _BATCH_CHARACTERS:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
