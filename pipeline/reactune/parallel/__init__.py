"""Spreads the work of a data stage over several processes or a Ray cluster.

The setting `data.engine` picks the executor: `local` for this machine's processes, or `cluster`
for Ray. With either, the results come back in the order of the input. The module `concurrency` is
for another kind of work, which waits on the network.
"""

import gc
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from reactune.config.data import DataSettings
from reactune.parallel import local
from reactune_serve.base.errors import require_extra

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_BATCH_ITEMS = 500
_MAX_BATCH_CHARACTERS = 2**20


def map_batches(
    work: Callable[[list[Item]], Result],
    items: Iterable[Item],
    size: Callable[[Item], int],
    settings: DataSettings,
) -> Iterator[Result]:
    """Call `work` on batches of `items`, and yield the result of each batch in order.

    `size` estimates an item's length in characters, which limits the batches. Only a few batches
    are in memory at a time. `work` may run in another process, so it, the items and the results
    must be fit for pickling, and its side effects may be lost.
    """
    work = partial(_call_without_gc, work)
    batches = _split_into_batches(items, size)
    if settings.engine == "local":
        return local.map_in_order(work, batches, settings.workers)
    require_extra("ray", "ray", "pyarrow")
    from reactune.parallel import cluster

    return cluster.map_in_order(work, batches, settings)


def _call_without_gc(work: Callable[[list[Item]], Result], batch: list[Item]) -> Result:
    """Pause the garbage collector: a batch makes many objects, but no cycles for it to find."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return work(batch)
    finally:
        if was_enabled:
            gc.enable()


def _split_into_batches(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    characters = 0
    for item in items:
        batch.append(item)
        characters += size(item)
        if len(batch) == _MAX_BATCH_ITEMS or characters >= _MAX_BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
