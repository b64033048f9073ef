"""Rebuilds runs from recorded exchanges.

It reads the recording three times, so that the requests need not stay in memory: to find the
responses that are referred to by id, to link the exchanges, and to build the trajectories.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from pydantic import ValidationError

from reactune.core.trajectory import Trajectory
from reactune.dialects.messages import RECORD_ERRORS, describe_error
from reactune.importers.rebuilding.assembly import build_trajectory
from reactune.importers.rebuilding.framing import FramingFinder
from reactune.importers.rebuilding.graph import Node
from reactune.importers.rebuilding.linking import Linker
from reactune.importers.rebuilding.records import (
    ExchangeReader,
    LocatedRecord,
    RecordedExchange,
    find_referenced_ids,
)
from reactune.importers.rebuilding.retries import find_runs
from reactune.importers.rejects import Reject
from reactune_serve.base.errors import first_problem
from reactune_serve.base.progress import with_progress


def rebuild_runs(
    read_records: Callable[[], Iterable[LocatedRecord | Reject]],
) -> Iterator[Trajectory | Reject]:
    """Yield the runs of a recording, and a reject for each record that is in none.

    `read_records` is called several times, and must give the same records in the same order each
    time: the order in which the replies came.
    """
    referenced_ids = find_referenced_ids(read_records())

    reader, linker, framings = ExchangeReader(referenced_ids), Linker(), FramingFinder()
    nodes: list[Node] = []
    for item in with_progress("link", reader.read(read_records())):
        if isinstance(item, Reject):
            yield item
            continue
        node = linker.add(item)
        nodes.append(node)
        if not node.link:
            framings.add_first_request(node, item.chat)

    runs, unused = find_runs(nodes)
    for node, cause in unused.items():
        yield Reject(*node.location, cause, unused=True)
    for run in runs:
        framings.add_run(run)

    items = ExchangeReader(referenced_ids).read(read_records())
    for run, exchanges in _gather_exchanges(runs, items):
        try:
            yield build_trajectory(run, exchanges, framings, reader.labels)
        except ValidationError as error:
            yield Reject(*run[0].location, first_problem(error))
        except RECORD_ERRORS as error:
            yield Reject(*run[0].location, describe_error(error))


def _gather_exchanges(
    runs: list[list[Node]], items: Iterable[RecordedExchange | Reject]
) -> Iterator[tuple[list[Node], list[RecordedExchange]]]:
    """Yield each run with its exchanges, as soon as the last of them has been read.

    An exchange stays in memory only until every run that has it has been yielded.
    """
    runs_by_last_number = {max(node.number for node in run): run for run in runs}
    remaining_uses = Counter(node.number for run in runs for node in run)
    in_memory: dict[int, RecordedExchange] = {}
    for item in items:
        if isinstance(item, Reject) or item.number not in remaining_uses:
            continue
        in_memory[item.number] = item
        run = runs_by_last_number.get(item.number)
        if run is None:
            continue
        yield run, [in_memory[node.number] for node in run]
        for node in run:
            remaining_uses[node.number] -= 1
            if not remaining_uses[node.number]:
                del in_memory[node.number]
