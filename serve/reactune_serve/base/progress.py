"""Notes and progress on stderr: a bar in a terminal, an occasional line in a log."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

Item = TypeVar("Item")

_LOG_EVERY_S = 20.0

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(text: str) -> None:
    console.print(text)


class Meter:
    def __init__(self, bar: Progress, label: str, total: int, done: int) -> None:
        self._bar, self._label, self._total = bar, label, total
        self._done = self._done_before = done
        self._started = self._logged = time.monotonic()
        self._task = bar.add_task(label, total=total, completed=done, status="")

    def advance(self, detail: str = "") -> None:
        self._done += 1
        now = time.monotonic()
        pace = (now - self._started) / (self._done - self._done_before)
        left = timedelta(seconds=round(pace * (self._total - self._done)))
        status = ", ".join(filter(None, [f"{self._done}/{self._total}", detail, f"{left} left"]))
        self._bar.update(self._task, completed=self._done, status=status)
        due = now - self._logged >= _LOG_EVERY_S or self._done == self._total
        if due and not console.is_terminal:
            self._logged = now
            note(f"{self._label}: {status}")


@contextmanager
def meter(label: str, total: int, done: int = 0) -> Iterator[Meter]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}", markup=False),
    )
    hidden = not console.is_terminal or done >= total
    bar = Progress(*columns, console=console, disable=hidden, redirect_stdout=False)
    if hidden:
        yield Meter(bar, label, total, done)
    else:
        with bar:
            yield Meter(bar, label, total, done)


def counting(
    label: str, items: Iterable[Item], size: Callable[[Item], int] = lambda _: 1
) -> Iterator[Item]:
    """Pass a stream of unknown length through, and say now and then how far it has come."""
    logged, count = time.monotonic(), 0
    for item in items:
        count += size(item)
        yield item
        if time.monotonic() - logged >= _LOG_EVERY_S / 4:
            logged = time.monotonic()
            note(f"{label}: {count:,} so far")
