"""Finds the earlier exchanges that a request may continue, with few of them in memory."""

from collections import OrderedDict
from operator import attrgetter

from reactune.importers.rebuilding.graph import IdenticalExchanges
from reactune.importers.rebuilding.matching import MAX_CANDIDATES
from reactune.importers.rebuilding.storage import GraphStore

MAX_GROUPS_IN_MEMORY = 5000
_FLAG_COUNT = 2**23


class GroupIndex:
    """Holds the latest groups in memory, by their keys.

    An older group is put aside on the disk if a client may still continue it, however much later.
    One that has been continued is forgotten, since only a retry would need it again.
    """

    def __init__(self, store: GraphStore) -> None:
        self._store = store
        self._groups: OrderedDict[int, IdenticalExchanges] = OrderedDict()
        """The groups by the hash of their request and reply, the least recently used first."""
        self._by_key: dict[int, list[IdenticalExchanges]] = {}
        self._flags = bytearray(1)
        """Has a byte set for each key that was put aside. It saves asking the disk for the rest."""

    def find_twin(self, identity: int) -> IdenticalExchanges | None:
        """Return the group with this hash of its request and its reply, if it is recent."""
        if identity in self._groups:
            self._groups.move_to_end(identity)
        return self._groups.get(identity)

    def add(self, identity: int, group: IdenticalExchanges) -> None:
        """Add a new group under its `keys`."""
        self._groups[identity] = group
        for key in group.keys:
            self._by_key.setdefault(key, []).append(group)

    def filter_keys(self, keys: list[int]) -> list[tuple[int, int]]:
        """Return the keys that may have a group, each after its position."""
        flags, size = self._flags, len(self._flags)
        return [
            pair for pair in enumerate(keys) if pair[1] in self._by_key or flags[pair[1] % size]
        ]

    def in_memory(self, key: int) -> list[IdenticalExchanges]:
        """Return the recent groups under a key, in the order of time."""
        return self._by_key.get(key, [])

    def bring_back(self, key: int) -> bool:
        """Load the groups that were put aside under a key, and return whether there were any."""
        if not self._flags[key % len(self._flags)]:
            return False
        groups = self._store.take_back(key, max(0, MAX_CANDIDATES - len(self.in_memory(key))))
        for group in groups:
            self.add(hash(("brought back", group.id)), group)
        if groups:
            self._by_key[key].sort(key=attrgetter("id"))
        return bool(groups)

    def make_room(self) -> None:
        """Move the oldest groups out of memory."""
        while len(self._groups) > MAX_GROUPS_IN_MEMORY:
            _, group = self._groups.popitem(last=False)
            for key in group.keys:
                self._by_key[key].remove(group)
                if not self._by_key[key]:
                    del self._by_key[key]
            if group.free_members > 0:
                self._put_aside(group)

    def _put_aside(self, group: IdenticalExchanges) -> None:
        self._store.put_aside(group)
        if len(self._flags) < _FLAG_COUNT:
            self._flags = bytearray(_FLAG_COUNT)
        for key in group.keys:
            self._flags[key % _FLAG_COUNT] = 1
