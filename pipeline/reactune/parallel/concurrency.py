"""A bounded number of requests or runs in flight."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

Job = TypeVar("Job")


async def concurrently(
    work: Callable[[Job], Awaitable[None]], jobs: Sequence[Job], concurrency: int
) -> None:
    """Do the jobs, so many at a time. The first exception stops the rest and is raised."""
    queue = iter(jobs)

    async def worker() -> None:
        for job in queue:
            await work(job)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
