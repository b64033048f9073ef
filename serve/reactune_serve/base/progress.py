"""Prints notes and progress on stderr: a bar in a terminal, or an occasional line in a log."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

Item = TypeVar("Item")

_LOG_METER_EVERY_S = 20.0
_LOG_COUNT_EVERY_S = 5.0

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(text: str) -> None:
    """Print a line for the user on stderr."""
    console.print(text)


class Meter:
    """Shows how much of a known amount of work is done, and how long the rest will take."""

    def __init__(self, bar: Progress, label: str, total: int, done: int, at_once: int) -> None:
        self._bar, self._label, self._total = bar, label, total
        self._at_once = at_once
        self._done = self._done_at_start = done
        self._started_at = self._logged_at = time.monotonic()
        self._task = bar.add_task(label, total=total, completed=done, status="")

    def advance(self, detail: str = "") -> None:
        """Count one more item as done. `detail` is shown beside the count."""
        self._done += 1
        now = time.monotonic()
        status = self._status(now, detail)
        self._bar.update(self._task, completed=self._done, status=status)
        line_is_due = now - self._logged_at >= _LOG_METER_EVERY_S or self._done == self._total
        if line_is_due and not console.is_terminal:
            self._logged_at = now
            note(f"{self._label}: {status}")

    def _status(self, now: float, detail: str) -> str:
        parts = [f"{self._done}/{self._total}", detail]
        finished = self._done - self._done_at_start
        # Until the first group of items ends, the time so far went mostly to unfinished ones.
        if finished >= self._at_once or self._done == self._total:
            seconds_left = (now - self._started_at) / finished * (self._total - self._done)
            parts.append(f"{timedelta(seconds=round(seconds_left))} left")
        return ", ".join(part for part in parts if part)


@contextmanager
def meter(label: str, total: int, done: int = 0, at_once: int = 1) -> Iterator[Meter]:
    """Yield a `Meter` for `total` items, of which `done` were finished in an earlier run.

    `at_once` is the number of items that are worked on at the same time.
    """
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}", markup=False),
    )
    hidden = not console.is_terminal or done >= total
    bar = Progress(*columns, console=console, disable=hidden, redirect_stdout=False)
    with nullcontext() if hidden else bar:
        yield Meter(bar, label, total, done, at_once)


def with_progress(
    label: str, items: Iterable[Item], size: Callable[[Item], int] = lambda _: 1
) -> Iterator[Item]:
    """Yield `items`, whose number is unknown, and print the count so far every few seconds."""
    logged_at, count = time.monotonic(), 0
    for item in items:
        count += size(item)
        yield item
        if time.monotonic() - logged_at >= _LOG_COUNT_EVERY_S:
            logged_at = time.monotonic()
            note(f"{label}: {count:,} so far")
