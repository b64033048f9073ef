"""Reads the runs off the graph, and tells a retry from a second run of the same question.

A retry repeats a request. So where a reply has more continuations than there are clients that got
it, the extra ones are retries, and the one that was itself continued is the one that was used.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum

from reactune.dialects.messages import calls_finishing_tool
from reactune.importers.rebuilding.graph import IdenticalExchanges, Node


class _Progress(IntEnum):
    """How far a run got after a reply. Of two tries, the one that got further was used."""

    ABANDONED = 0
    ANSWERED = 1
    CONTINUED = 2


def find_runs(nodes: Sequence[Node]) -> tuple[list[list[Node]], dict[Node, str]]:
    """Return the nodes of each run in order, and for every other node the reason why it is in none.

    Where the traffic leaves a doubt, a flag is added to the nodes that it concerns.
    """
    finder = _RunFinder()
    groups = dict.fromkeys(node.group for node in nodes)
    # A child's request is longer than its parent's, so the child's group first appears later. Going
    # backwards, it is therefore known which children of a group were continued.
    for group in reversed(groups):
        finder.resolve_children(group)
        if len({child.request_key for child in group.children}) > 1:
            for member in group.members:
                member.is_shared = True
    finder.resolve_roots([node for node in nodes if not node.link])
    runs = [finder.trace_back(node) for node in nodes if finder.ends_a_run(node)]
    return runs, finder.unused


class _RunFinder:
    """Decides which exchanges their clients used, and which single exchange each one continues."""

    def __init__(self) -> None:
        self.unused: dict[Node, str] = {}
        """The reason code of each exchange that is in no run."""
        self._parents: dict[Node, Node] = {}
        self._continued: set[Node] = set()

    def resolve_children(self, group: IdenticalExchanges) -> None:
        """Set aside the retries among a group's children, and give each other child a parent."""
        children = self._drop_undelivered(group.children)
        used = self._drop_retries(children, client_count=len(group.members))
        parents = _assign_parents(used, group.members)
        self._parents |= parents
        self._continued.update(parents.values())

    def resolve_roots(self, roots: Sequence[Node]) -> None:
        """Set aside each first request that was abandoned while a repeat of it got further."""
        roots = self._drop_undelivered(roots)
        progressed_requests = {
            root.request_key for root in roots if self._rate(root) != _Progress.ABANDONED
        }
        for root in roots:
            if root.request_key in progressed_requests and self._rate(root) == _Progress.ABANDONED:
                self.unused[root] = "unused_retry"

    def ends_a_run(self, node: Node) -> bool:
        return node not in self._continued and node not in self.unused

    def trace_back(self, last: Node) -> list[Node]:
        """Return the run that ends with `last`, from its first exchange on."""
        run = [last]
        while run[-1] in self._parents:
            run.append(self._parents[run[-1]])
        run.reverse()
        return run

    def _rate(self, node: Node) -> _Progress:
        if node in self._continued:
            return _Progress.CONTINUED
        step = node.group.step
        if step.answer is not None or calls_finishing_tool(step):
            return _Progress.ANSWERED
        return _Progress.ABANDONED

    def _drop_undelivered(self, nodes: Sequence[Node]) -> list[Node]:
        for node in nodes:
            # A client may hang up once it has read enough, and go on all the same.
            if not node.delivered and node not in self._continued:
                self.unused[node] = "cut_short"
        return [node for node in nodes if node not in self.unused]

    def _drop_retries(self, children: Sequence[Node], client_count: int) -> list[Node]:
        """Return the children that were used, given how many clients got their parent's reply."""
        tries_by_request: dict[int, list[Node]] = defaultdict(list)
        best_first = sorted(
            children, key=lambda node: (self._rate(node), node.number), reverse=True
        )
        for child in best_first:
            tries_by_request[child.request_key].append(child)

        used: list[Node] = []
        repeats: list[Node] = []
        for best, *others in tries_by_request.values():
            used.append(best)
            used += [node for node in others if node in self._continued]
            repeats += [node for node in others if node not in self._continued]

        for repeat in sorted(repeats, key=self._rate, reverse=True):
            if len(used) < client_count:  # Another client may have sent the same request.
                used.append(repeat)
                continue
            self.unused[repeat] = "unused_retry"
            best = tries_by_request[repeat.request_key][0]
            if self._rate(best) == self._rate(repeat) and _summarise(best) != _summarise(repeat):
                best.flags.append("which_retry_was_used")

        if len(used) > client_count:
            for child in used:
                child.flags.append("branched")
        return used


def _summarise(node: Node) -> object:
    """Return the answer and the calls of a reply, without its thought."""
    step = node.group.step
    return step.answer, [(call.tool, call.arguments) for call in step.calls]


def _assign_parents(children: Sequence[Node], members: list[Node]) -> dict[Node, Node]:
    """Give each child one of the identical exchanges as its parent.

    Those with exactly the same prompt are paired first. If no member is free, the run has
    branched, and two children share a parent.
    """
    members_by_prompt, children_by_prompt = _group_by_prompt(members), _group_by_prompt(children)
    parents: dict[Node, Node] = {}
    for key, same_prompt in children_by_prompt.items():
        parents |= _pair_in_time(same_prompt, members_by_prompt[key])
    taken = set(parents.values())
    free = [member for member in members if member not in taken]
    parents |= _pair_in_time([child for child in children if child not in parents], free)
    return {child: parents.get(child, members[0]) for child in children}


def _group_by_prompt(nodes: Sequence[Node]) -> defaultdict[int, list[Node]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[node.system_key].append(node)
    return groups


def _pair_in_time(children: Sequence[Node], members: list[Node]) -> dict[Node, Node]:
    """Give each child the latest free member before it, since a retry follows what it replaces."""
    parents: dict[Node, Node] = {}
    earlier: list[Node] = []  # The free members before the current child, the latest last.
    later = list(reversed(members))  # The free members after it, the earliest last.
    for child in sorted(children, key=lambda node: node.number):
        while later and later[-1].number < child.number:
            earlier.append(later.pop())
        if earlier:
            parents[child] = earlier.pop()
        elif later:
            parents[child] = later.pop()
    return parents
