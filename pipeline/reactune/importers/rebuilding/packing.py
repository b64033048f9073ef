"""Turns nodes and exchanges into plain values and back, for the disk and for worker processes.

Only the same program reads them, so they have the format of `marshal`, which is the quickest.
"""

import marshal
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reactune.core.delta import apply_delta, make_delta
from reactune.dialects import DIALECTS
from reactune.importers.rebuilding.graph import IdenticalExchanges, Link, Node, Setup
from reactune.importers.rebuilding.records import Location, RecordedExchange
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.replies import Reply
from reactune_serve.protocols.usage import Usage

_NO_LOGPROBS = {"logprobs": (), "top_logprobs": ()}
_NO_LOCATION = ("", 0)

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


def pack_exchange(exchange: RecordedExchange, base: RecordedExchange | None) -> bytes:
    """Return an exchange, with its request as a change to that of `base`."""
    delta = make_delta(base.request if base else {}, exchange.request)
    usage = exchange.reply.usage
    reply = vars(exchange.reply) | {"usage": usage and vars(usage), **_NO_LOGPROBS}
    fields: Any = (base and base.number, delta, exchange.api_path, reply, exchange.record)
    return marshal.dumps(fields)


def unpack_exchanges(nodes: Sequence[Node], packed: Mapping[int, bytes]) -> list[RecordedExchange]:
    """Return the exchange of each node. `packed` has them and all their bases, by number."""
    locations = {node.number: node.location for node in nodes}
    loaded: dict[int, RecordedExchange] = {}
    for number in sorted(packed):  # A base is older than what builds on it.
        base, delta, api_path, fields, record = marshal.loads(packed[number])
        reply = Reply(**fields | {"usage": fields["usage"] and Usage(**fields["usage"])})
        request = apply_delta({} if base is None else loaded[base].request, delta)
        location = locations.get(number, _NO_LOCATION)
        loaded[number] = RecordedExchange(number, location, api_path, request, reply, record)
    return [loaded[node.number] for node in nodes]


def read_session(packed: bytes) -> str:
    """Return the session of a packed exchange, or an empty text."""
    *_, record = marshal.loads(packed)
    return str(record.get("session") or "")


def flatten_group(group: IdenticalExchanges) -> _StoredGroup:
    """Return a group without its members and children."""
    return group.id, group.family, (*group.setup,), group.dialect.name, group.reply


def restore_group(flat: _StoredGroup) -> IdenticalExchanges:
    """Undo `flatten_group`."""
    group_id, family, setup, dialect_name, reply = flat
    return IdenticalExchanges(group_id, family, Setup(*setup), DIALECTS[dialect_name], reply)


def _flatten_link(
    link: Link, is_judged: bool
) -> tuple[list[Json], str, list[Json], bool, bool | None]:
    is_rejection = link.is_rejection if is_judged else None
    return link.following, link.closing_text, link.closing_messages, link.ambiguous, is_rejection


def flatten_node(node: Node, is_judged: bool = False) -> _StoredNode:
    """Return a node without the objects that it is linked to."""
    link = node.link
    return _StoredNode(
        node.number,
        node.location,
        node.request_key,
        node.system_key,
        flatten_group(node.group),
        link.parent.id if link else None,
        _flatten_link(link, is_judged) if link else None,
        node.delivered,
        node.flags,
        node.is_shared,
    )


def restore_nodes(rows: list[tuple[Any, ...]]) -> list[Node]:
    """Return the nodes, each of which comes after one of its parent's group."""
    groups: dict[int, IdenticalExchanges] = {}
    nodes = []
    for stored in map(_StoredNode._make, rows):
        group_id = stored.group[0]
        if group_id not in groups:
            groups[group_id] = restore_group(stored.group)
        link = None
        if stored.link and stored.parent_id is not None:
            link = Link(groups[stored.parent_id], *stored.link)
        node = Node(*stored[:4], groups[group_id], link, *stored[7:])
        node.group.members.append(node)
        if link:
            link.parent.children.append(node)
        nodes.append(node)
    return nodes
