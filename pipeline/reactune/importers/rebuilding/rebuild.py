"""Rebuilds runs from recorded exchanges.

The recording is read once, and linked into a graph on the disk. Each family of that graph is then
cut into runs. The runs are built last, when all of them have shown what their prompts are.
"""

import marshal
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

from pydantic import ValidationError

from reactune.core.trajectory import Trajectory
from reactune.dialects.messages import RECORD_ERRORS, describe_error
from reactune.importers.rebuilding.assembly import build_trajectory
from reactune.importers.rebuilding.framing import FramingFinder, PromptSplit
from reactune.importers.rebuilding.graph import Node
from reactune.importers.rebuilding.linking import Linker
from reactune.importers.rebuilding.packing import read_session, restore_nodes, unpack_exchanges
from reactune.importers.rebuilding.records import (
    ExchangeReader,
    Labels,
    LocatedRecord,
    RecordedExchange,
    find_referenced_ids,
)
from reactune.importers.rebuilding.retries import find_runs
from reactune.importers.rebuilding.sharing import SharedParts
from reactune.importers.rebuilding.storage import GraphStore
from reactune.importers.rejects import Reject
from reactune_serve.base.errors import first_problem
from reactune_serve.base.progress import with_progress

ReadRecords = Callable[[], Iterable[LocatedRecord | Reject]]


class PackedRun(NamedTuple):
    """All that is needed to build one run. It is small, and can be sent to another process."""

    nodes: bytes
    exchanges: dict[int, bytes]
    split: PromptSplit
    labels: Labels

    def size(self) -> int:
        """Return about how many bytes it has."""
        return len(self.nodes) + sum(map(len, self.exchanges.values()))

    def build(self) -> Trajectory | Reject:
        """Return the run, or why it cannot be read."""
        nodes = restore_nodes(marshal.loads(self.nodes))
        exchanges = unpack_exchanges(nodes, self.exchanges)
        try:
            return build_trajectory(nodes, exchanges, self.split, self.labels)
        except ValidationError as error:
            return Reject(*nodes[0].location, first_problem(error))
        except RECORD_ERRORS as error:
            return Reject(*nodes[0].location, describe_error(error))


def rebuild_runs(read_records: ReadRecords) -> Iterator[Trajectory | Reject]:
    """Yield the runs of a recording, and a reject for each record that is in none.

    `read_records` must give the records in the order in which the replies came. It is called a
    second time if a request may refer to history that it left on the server.
    """
    for item in pack_runs(read_records):
        yield item if isinstance(item, Reject) else item.build()


def pack_runs(read_records: ReadRecords) -> Iterator[PackedRun | Reject]:
    """Do what `rebuild_runs` does, but leave it to the caller to build each run."""
    parts, framings = SharedParts(), FramingFinder()
    reader = ExchangeReader(lambda: find_referenced_ids(read_records()), parts)
    with closing(GraphStore()) as store:
        yield from _link(reader.read(read_records()), Linker(store, parts), store, framings)
        for family in store.families():
            runs, unused = find_runs(family)
            for node, cause in unused.items():
                yield Reject(*node.location, cause, unused=True)
            for run in runs:
                framings.add_run(run)
                store.add_run(run)
        for numbers, nodes in store.runs():
            exchanges = store.load(numbers)
            labels = reader.labels.of_run(numbers, read_session(exchanges[numbers[0]]))
            yield PackedRun(nodes, exchanges, framings.choose_split(numbers[0]), labels)


def rebuild_lineages(read_records: ReadRecords) -> Iterator[list[RecordedExchange]]:
    """Yield the exchanges of each run, with the retries of its requests that no client used."""
    parts = SharedParts()
    reader = ExchangeReader(lambda: find_referenced_ids(read_records()), parts)
    with closing(GraphStore()) as store:
        for _ in _link(reader.read(read_records()), Linker(store, parts), store, FramingFinder()):
            pass
        for family in store.families():
            runs, unused = find_runs(family)
            retries: dict[object, list[Node]] = defaultdict(list)
            for node in unused:
                retries[node.link.parent if node.link else node.request_key].append(node)
            for run in runs:
                keys = [run[0].request_key, *(node.group for node in run)]
                nodes = [*run, *(node for key in keys for node in retries.get(key, ()))]
                yield unpack_exchanges(nodes, store.load(node.number for node in nodes))


def _link(
    items: Iterable[RecordedExchange | Reject],
    linker: Linker,
    store: GraphStore,
    framings: FramingFinder,
) -> Iterator[Reject]:
    """Store each exchange with its link, and pass on the rejects."""
    for item in with_progress("link", items):
        if isinstance(item, Reject):
            yield item
            continue
        node = linker.add(item)
        store.add(node, item)
        if not node.link:
            framings.add_first_request(node, item.chat)
