"""A table of a bounded size, for what the gateway remembers about past requests."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class RecentTable(Generic[Value]):
    """Keeps the values that were put last, for as long as their sizes add up to `capacity`."""

    def __init__(self, capacity: int, size_of: Callable[[Value], int] = lambda _: 1) -> None:
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self._room = capacity
        self._size_of = size_of

    def get(self, key: Hashable) -> Value | None:
        """Return the value under `key`, or None if there is none or it was forgotten."""
        return self._values.get(key)

    def put(self, key: Hashable, value: Value) -> None:
        """Store `value` as the newest one, and forget the oldest ones that no longer fit."""
        if key in self._values:
            self._room += self._size_of(self._values.pop(key))
        self._values[key] = value
        self._room -= self._size_of(value)
        while self._room < 0:
            _, oldest = self._values.popitem(last=False)
            self._room += self._size_of(oldest)
