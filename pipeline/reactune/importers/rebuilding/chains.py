"""Turns linked exchanges into runs, and tells a retry from a second run of the same question.

A retry repeats a request. So where a reply has more continuations than there are clients that
got it, the extra ones are retries, and the one that was itself continued is the one that was used.
"""

from collections import defaultdict
from collections.abc import Sequence

from reactune.dialects.messages import FINISHING_TOOLS
from reactune.importers.rebuilding.linking import IdenticalExchanges, Node


def find_runs(nodes: Sequence[Node]) -> tuple[list[list[Node]], dict[Node, str]]:
    """Each run from its first exchange to its last, and why each other exchange is in none."""
    parents: dict[Node, Node] = {}
    continued: set[Node] = set()
    unused: dict[Node, str] = {}
    # A request is longer than its parent's, so the first of its twins comes later.
    for twins in reversed(dict.fromkeys(node.twins for node in nodes)):
        children = _delivered(twins.children, continued, unused)
        used = _used(children, len(twins.members), continued, unused)
        parents |= _pair(used, twins)
        continued |= {parents[child] for child in used}
    roots = _delivered([node for node in nodes if not node.link], continued, unused)
    went_on = {node.request_key for node in roots if _progress(node, continued)}
    for root in roots:
        if root.request_key in went_on and not _progress(root, continued):
            unused[root] = "unused_retry"
    runs = []
    for node in nodes:
        if node not in continued and node not in unused:
            run = [node]
            while run[-1] in parents:
                run.append(parents[run[-1]])
            runs.append(run[::-1])
    return runs, unused


def _progress(node: Node, continued: set[Node]) -> int:
    if node in continued:
        return 2
    calls = node.twins.step.calls
    finishes = len(calls) == 1 and calls[0].tool in FINISHING_TOOLS
    return int(node.twins.step.answer is not None or finishes)


def _delivered(nodes: Sequence[Node], continued: set[Node], unused: dict[Node, str]) -> list[Node]:
    """A client may hang up once it has read enough, and go on all the same."""
    unused |= {n: "cut_short" for n in nodes if not n.delivered and n not in continued}
    return [node for node in nodes if node not in unused]


def _used(
    children: Sequence[Node], clients: int, continued: set[Node], unused: dict[Node, str]
) -> list[Node]:
    by_request: dict[int, list[Node]] = defaultdict(list)
    for child in sorted(children, key=lambda n: (_progress(n, continued), n.number), reverse=True):
        by_request[child.request_key].append(child)
    used = [n for same in by_request.values() for n in same if n is same[0] or n in continued]
    repeats = [n for same in by_request.values() for n in same[1:] if n not in continued]
    for repeat in sorted(repeats, key=lambda n: -_progress(n, continued)):
        if len(used) < clients:
            used.append(repeat)
            continue
        unused[repeat] = "unused_retry"
        kept = by_request[repeat.request_key][0]
        alike = _progress(kept, continued) == _progress(repeat, continued)
        if alike and _said(kept) != _said(repeat):
            kept.flags.append("which_retry_was_used")
    if len(used) > clients:
        for child in used:
            child.flags.append("branched")
    return used


def _said(node: Node) -> object:
    step = node.twins.step
    return step.answer, [(call.tool, call.arguments) for call in step.calls]


def _pair(children: Sequence[Node], twins: IdenticalExchanges) -> dict[Node, Node]:
    """Each child gets the latest free twin before it, since a retry follows what it replaces."""
    pairs, free = {}, list[Node]()
    waiting = twins.members[::-1]
    for child in sorted(children, key=lambda node: node.number):
        while waiting and waiting[-1].number < child.number:
            free.append(waiting.pop())
        pairs[child] = free.pop() if free else waiting.pop() if waiting else twins.members[0]
    return pairs
