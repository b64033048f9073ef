"""Keeps the graph and the exchanges of a recording in a temporary database, out of memory.

The database has no name and is read only by the process that wrote it, so it holds plain values
in the format of `marshal`, which is the quickest.
"""

import marshal
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from reactune.core.delta import apply_delta, make_delta
from reactune.dialects import DIALECTS
from reactune.importers.rebuilding.graph import IdenticalExchanges, Link, Node, Setup
from reactune.importers.rebuilding.records import Location, RecordedExchange
from reactune_serve.base.json_values import Json
from reactune_serve.gateway.recent import RecentTable
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.usage import Usage

_SCHEMA = """
pragma journal_mode = off;
pragma page_size = 16384;
pragma cache_size = -8192;
create table nodes (family integer, number integer, node blob);
create table exchanges (number integer primary key, exchange blob);
create table runs (last_number integer primary key, nodes blob);
create table waiting (id integer primary key, waiting blob);
create table waiting_keys (key integer, id integer, primary key (key, id)) without rowid;
"""
_MAX_RECENT_CHARACTERS = 2**24
_LEAST_REQUEST_SIZE = 2**12
_ROWS_PER_WRITE = 256
_NO_LOGPROBS = {"logprobs": (), "top_logprobs": ()}

_StoredGroup = tuple[int, int, tuple[int, int, bool], str, Json]


class _StoredNode(NamedTuple):
    number: int
    location: Location
    request_key: int
    system_key: int
    group: _StoredGroup
    parent_id: int | None
    link: tuple[list[Json], str, list[Json], bool, bool | None] | None
    delivered: bool
    flags: list[str]
    is_shared: bool


class GraphStore:
    """Everything that rebuilding must remember about each exchange."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._new_exchanges: list[tuple[int, bytes]] = []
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
        delta = make_delta(base.request if base else {}, exchange.request)
        usage = exchange.reply.usage
        reply = vars(exchange.reply) | {"usage": usage and vars(usage), **_NO_LOGPROBS}
        stored: Any = (base and base.number, delta, exchange.api_path, reply, exchange.record)
        self._new_exchanges.append((node.number, marshal.dumps(stored)))
        flat = marshal.dumps(tuple(_flatten(node)))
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
            yield _restore([marshal.loads(blob) for _, blob in family])

    def add_run(self, nodes: Sequence[Node]) -> None:
        """Store the nodes of a run, with their flags."""
        blob = marshal.dumps([tuple(_flatten(node, is_judged=True)) for node in nodes])
        last_number = max(node.number for node in nodes)
        self._database.execute("insert or replace into runs values (?, ?)", (last_number, blob))

    def runs(self) -> Iterator[tuple[list[Node], list[RecordedExchange]]]:
        """Yield each run's nodes and exchanges, in the order in which the runs ended."""
        for (blob,) in self._database.execute("select nodes from runs order by last_number"):
            nodes = _restore(marshal.loads(blob))
            yield nodes, self.load(nodes)

    def load(self, nodes: Sequence[Node]) -> list[RecordedExchange]:
        """Return the exchange of each node."""
        loaded: dict[int, RecordedExchange] = {}
        return [self._load(node.number, node.location, loaded) for node in nodes]

    def put_aside(self, group: IdenticalExchanges) -> None:
        """Store a group whose reply nothing has continued yet, under its keys in the index."""
        blob = marshal.dumps((_flatten_group(group), group.free_members, group.keys))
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
            group = _restore_group(flat)
            group.free_members, group.keys = free_members, keys
            self._database.execute("delete from waiting where id = ?", (group.id,))
            groups.append(group)
        return groups

    def _write_new_rows(self) -> None:
        self._database.executemany("insert into exchanges values (?, ?)", self._new_exchanges)
        self._database.executemany("insert into nodes values (?, ?, ?)", self._new_nodes)
        self._new_exchanges, self._new_nodes = [], []

    def _load(
        self, number: int, location: Location, loaded: dict[int, RecordedExchange]
    ) -> RecordedExchange:
        """Return an exchange. `loaded` has those of its run so far, on which it mostly builds."""
        chain: list[tuple[int, Any]] = []
        base: int | None = number
        while base is not None and base not in loaded:
            query = "select exchange from exchanges where number = ?"
            stored = marshal.loads(self._database.execute(query, (base,)).fetchone()[0])
            chain.append((base, stored))
            base = stored[0]
        for own, (base, delta, api_path, fields, record) in reversed(chain):
            reply = Reply(**fields | {"usage": fields["usage"] and Usage(**fields["usage"])})
            request = apply_delta({} if base is None else loaded[base].request, delta)
            loaded[own] = RecordedExchange(own, location, api_path, request, reply, record)
        if loaded[number].location != location:  # It was loaded as the base of another.
            loaded[number] = replace(loaded[number], location=location)
        return loaded[number]


def _flatten_group(group: IdenticalExchanges) -> _StoredGroup:
    return group.id, group.family, (*group.setup,), group.dialect.name, group.reply


def _restore_group(flat: _StoredGroup) -> IdenticalExchanges:
    group_id, family, setup, dialect_name, reply = flat
    return IdenticalExchanges(group_id, family, Setup(*setup), DIALECTS[dialect_name], reply)


def _flatten_link(
    link: Link, is_judged: bool
) -> tuple[list[Json], str, list[Json], bool, bool | None]:
    is_rejection = link.is_rejection if is_judged else None
    return link.following, link.closing_text, link.closing_messages, link.ambiguous, is_rejection


def _flatten(node: Node, is_judged: bool = False) -> _StoredNode:
    """Return a node without the objects that it is linked to."""
    link = node.link
    return _StoredNode(
        node.number,
        node.location,
        node.request_key,
        node.system_key,
        _flatten_group(node.group),
        link.parent.id if link else None,
        _flatten_link(link, is_judged) if link else None,
        node.delivered,
        node.flags,
        node.is_shared,
    )


def _restore(rows: list[tuple[Any, ...]]) -> list[Node]:
    """Return the nodes, each of which comes after one of its parent's group."""
    groups: dict[int, IdenticalExchanges] = {}
    nodes = []
    for stored in map(_StoredNode._make, rows):
        group_id = stored.group[0]
        if group_id not in groups:
            groups[group_id] = _restore_group(stored.group)
        link = None
        if stored.link and stored.parent_id is not None:
            link = Link(groups[stored.parent_id], *stored.link)
        node = Node(*stored[:4], groups[group_id], link, *stored[7:])
        node.group.members.append(node)
        if link:
            link.parent.children.append(node)
        nodes.append(node)
    return nodes
