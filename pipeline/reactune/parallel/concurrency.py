"""Runs asynchronous jobs, such as requests or runs, a limited number at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

Job = TypeVar("Job")


async def run_concurrently(
    work: Callable[[Job], Awaitable[None]], jobs: Sequence[Job], concurrency: int
) -> None:
    """Await `work` for each job, with at most `concurrency` jobs in progress at a time.

    The first exception cancels the other jobs, and is raised.
    """
    remaining_jobs = iter(jobs)  # The workers share it, so each job is taken once.

    async def run_worker() -> None:
        for job in remaining_jobs:
            await work(job)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(run_worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
