"""Keeps the graph and the exchanges of a recording in a temporary database, out of memory."""

import marshal
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from reactune.importers.rebuilding.graph import IdenticalExchanges, Node
from reactune.importers.rebuilding.packing import (
    flatten_group,
    flatten_node,
    pack_exchange,
    restore_group,
    restore_nodes,
)
from reactune.importers.rebuilding.records import RecordedExchange
from reactune_serve.gateway.recent import RecentTable

_SCHEMA = """
pragma journal_mode = off;
pragma page_size = 16384;
pragma cache_size = -8192;
create table nodes (family integer, number integer, node blob);
create table exchanges (number integer primary key, base integer, exchange blob);
create table runs (last_number integer primary key, numbers blob, nodes blob);
create table waiting (id integer primary key, waiting blob);
create table waiting_keys (key integer, id integer, primary key (key, id)) without rowid;
"""
_MAX_RECENT_CHARACTERS = 2**24
_LEAST_REQUEST_SIZE = 2**12
_ROWS_PER_WRITE = 256


class GraphStore:
    """Everything that rebuilding must remember about each exchange."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._new_exchanges: list[tuple[int, int | None, bytes]] = []
        self._new_nodes: list[tuple[int, int, bytes]] = []
        self._requests: RecentTable[tuple[RecordedExchange, int]]
        self._requests = RecentTable(_MAX_RECENT_CHARACTERS, itemgetter(1))
        """The first exchange of each recent group, and its size."""

    def close(self) -> None:
        """Delete the database."""
        self._database.close()

    def add(self, node: Node, exchange: RecordedExchange) -> None:
        """Store an exchange. Its request is stored as a change to the one that it continues."""
        base, _ = (node.link and self._requests.get(node.link.parent.id)) or (None, 0)
        packed = pack_exchange(exchange, base)
        self._new_exchanges.append((node.number, base.number if base else None, packed))
        flat = marshal.dumps(tuple(flatten_node(node)))
        self._new_nodes.append((node.group.family, node.number, flat))
        if len(self._new_nodes) == _ROWS_PER_WRITE:
            self._write_new_rows()
        if node.number == node.group.id:
            self._requests.put(node.number, (exchange, max(exchange.size, _LEAST_REQUEST_SIZE)))

    def families(self) -> Iterator[list[Node]]:
        """Yield the nodes of each family in the order of time, with their groups filled in."""
        self._write_new_rows()
        rows = self._database.execute("select family, node from nodes order by family, number")
        for _, family in groupby(rows, itemgetter(0)):
            yield restore_nodes([marshal.loads(blob) for _, blob in family])

    def add_run(self, nodes: Sequence[Node]) -> None:
        """Store the nodes of a run, with their flags."""
        blob = marshal.dumps([tuple(flatten_node(node, is_judged=True)) for node in nodes])
        numbers = [node.number for node in nodes]
        row = (max(numbers), marshal.dumps(numbers), blob)
        self._database.execute("insert or replace into runs values (?, ?, ?)", row)

    def runs(self) -> Iterator[tuple[list[int], bytes]]:
        """Yield the numbers and the packed nodes of each run, in the order in which runs ended."""
        rows = self._database.execute("select numbers, nodes from runs order by last_number")
        return ((marshal.loads(numbers), nodes) for numbers, nodes in rows)

    def load(self, numbers: Iterable[int]) -> dict[int, bytes]:
        """Return some packed exchanges, and those on which their requests build, by number."""
        packed: dict[int, bytes] = {}
        query = "select base, exchange from exchanges where number = ?"
        for first in numbers:
            number: int | None = first
            while number is not None and number not in packed:
                base, packed[number] = self._database.execute(query, (number,)).fetchone()
                number = base
        return packed

    def put_aside(self, group: IdenticalExchanges) -> None:
        """Store a group whose reply nothing has continued yet, under its keys in the index."""
        blob = marshal.dumps((flatten_group(group), group.free_members, group.keys))
        self._database.execute("insert into waiting values (?, ?)", (group.id, blob))
        pairs = [(key, group.id) for key in group.keys]
        self._database.executemany("insert or ignore into waiting_keys values (?, ?)", pairs)

    def take_back(self, key: int, limit: int) -> list[IdenticalExchanges]:
        """Remove and return the latest of the groups that were put aside under a key."""
        query = "select waiting from waiting join waiting_keys using (id) where key = ?"
        rows = self._database.execute(f"{query} order by id desc limit ?", (key, limit)).fetchall()
        groups = []
        for (blob,) in rows:
            flat, free_members, keys = marshal.loads(blob)
            group = restore_group(flat)
            group.free_members, group.keys = free_members, keys
            self._database.execute("delete from waiting where id = ?", (group.id,))
            groups.append(group)
        return groups

    def _write_new_rows(self) -> None:
        self._database.executemany("insert into exchanges values (?, ?, ?)", self._new_exchanges)
        self._database.executemany("insert into nodes values (?, ?, ?)", self._new_nodes)
        self._new_exchanges, self._new_nodes = [], []
