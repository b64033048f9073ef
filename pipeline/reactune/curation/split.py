"""Holds runs out for dev and test.

A hash decides which ones, so the choice does not depend on the order of the log.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from reactune.config.data import CurateSettings
from reactune.core.conversations import contained_keys
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Trajectory
from reactune.curation.filters.basics import incomplete, outcome
from reactune.curation.signatures import Signatures
from reactune.store.trajectories import read_trajectories
from reactune_serve.base.errors import InputError

_QUESTIONS_PER_HELD_OUT = 5
"""At most one logged question in this many is held out for test, and the same for dev."""
_STOCK_SHARE = 0.05
_MIN_STOCK_USES = 4

_Key = TypeVar("_Key", str, bytes)


def split_by_group(signatures: Signatures, settings: CurateSettings) -> dict[int, str]:
    """Return `dev` or `test` for each run that is held out, by run number.

    Runs that share a group, a task or a conversation, directly or through other runs, form a
    cluster. So do a conversation and one that it contains. A cluster is never divided.
    """
    shares = {"test": settings.test_share, "dev": settings.dev_share}
    if not any(shares.values()):
        return {}
    cluster_of_run = _find_clusters(signatures)
    # A cluster's id is its lowest hash, so large clusters would come first in the plain order.
    clusters = sorted(set(cluster_of_run.values()), key=lambda cluster: cluster[::-1])

    splits: list[str] = []
    for split, share in shares.items():
        if share:
            splits += [split] * max(1, round(share * len(clusters)))
    if len(splits) >= len(clusters):
        raise InputError(f"There are only {len(clusters)} groups to split. Add more runs.")

    split_of_cluster = dict(zip(clusters, splits, strict=False))
    return {
        number: split_of_cluster[cluster]
        for number, cluster in cluster_of_run.items()
        if cluster in split_of_cluster
    }


def _find_clusters(signatures: Signatures) -> dict[int, bytes]:
    """Return the id of each run's cluster, by run number. This is the union-find algorithm."""
    parents: dict[bytes, bytes] = {}

    def find_root(key: bytes) -> bytes:
        while parents.get(key, key) != key:
            parent = parents[key]
            grandparent = parents.get(parent, parent)
            parents[key] = grandparent  # This shortens the path for the next search.
            key = grandparent
        return key

    contained = {run.conversation_hash: run.contained_hashes for run in signatures.values()}
    linkable = contained.keys() - _find_stock_phrases(contained)
    for run in signatures.values():
        shorter = linkable.intersection(run.contained_hashes)
        keys = (run.conversation_hash, run.task_hash, run.group_hash, *shorter)
        roots = {find_root(key) for key in keys if key}
        parents.update(dict.fromkeys(roots, min(roots)))
    return {number: find_root(run.conversation_hash) for number, run in signatures.items()}


def _find_stock_phrases(contained: Mapping[_Key, Iterable[_Key]]) -> set[_Key]:
    """Return the keys that many longer conversations contain, such as a greeting in any language.

    `contained` has, for each conversation, the keys of the shorter ones in it.
    """
    uses = Counter(key for keys in contained.values() for key in keys)
    threshold = max(_MIN_STOCK_USES, _STOCK_SHARE * len(contained))
    return {key for key, count in uses.items() if count >= threshold}


def _has_tools(run: Trajectory) -> bool:
    return bool(run.tools)


def hold_out_logged_runs(
    runs: Path,
    size: int,
    keep_unverified: bool,
    kind_of: Callable[[Trajectory], Hashable] = _has_tools,
) -> dict[str, list[Trajectory]]:
    """Return logged runs for `test` and `dev`, to evaluate an agent whose tools cannot be run.

    Each split has one good run for each of `size` conversations, but never takes more than a fifth
    of them. The conversations of one group count as one. Each kind of run has its own `size`, so
    that side calls, such as those for titles, take no place from the agent.
    """

    def read_good_runs() -> Iterator[tuple[Hashable, str, Trajectory]]:
        for run in read_trajectories(runs):
            if _is_good(run, keep_unverified):
                yield kind_of(run), fingerprint(run.group or run.conversation_key), run

    keys_by_kind: dict[Hashable, set[str]] = {}
    steps_by_kind = Counter[Hashable]()
    contained: dict[str, set[str]] = {}
    for kind, key, run in read_good_runs():
        keys_by_kind.setdefault(kind, set()).add(key)
        steps_by_kind[kind] += len(run.steps)
        contained[key] = set(map(fingerprint, contained_keys(run.user_texts))) - {key}
    if 0 < len(contained) < _QUESTIONS_PER_HELD_OUT:
        raise InputError(f"{runs} has good runs of only {len(contained)} questions. Add more logs.")

    # To hold out a stock phrase would keep every conversation that has it out of training.
    stock_phrases = _find_stock_phrases(contained)
    largest_first = {
        kind: keys_by_kind[kind] - stock_phrases for kind, _ in steps_by_kind.most_common()
    }
    chosen = _choose_keys(largest_first, size)
    wanted = {item for items in chosen.values() for item in items}
    found: dict[tuple[Hashable, str], Trajectory] = {}
    for kind, key, run in read_good_runs():
        if (kind, key) in wanted:
            found.setdefault((kind, key), run)
    return {split: [found[item] for item in items] for split, items in chosen.items()}


def _choose_keys(
    keys_by_kind: dict[Hashable, set[str]], size: int
) -> dict[str, list[tuple[Hashable, str]]]:
    """Return the kind and the key of each run to hold out, by split.

    A key that several kinds have stays on the side where the first of them has put it.
    """
    chosen: dict[str, list[tuple[Hashable, str]]] = {"test": [], "dev": []}
    split_of_key: dict[str, str] = {}
    for kind, keys in keys_by_kind.items():
        count = min(size, len(keys) // _QUESTIONS_PER_HELD_OUT)
        ordered = sorted(keys)
        for split, items in chosen.items():
            allowed = [key for key in ordered if split_of_key.get(key, split) == split][:count]
            split_of_key |= dict.fromkeys(allowed, split)
            items += [(kind, key) for key in allowed]
        split_of_key = dict.fromkeys(keys, "train") | split_of_key
    return chosen


def _is_good(run: Trajectory, keep_unverified: bool) -> bool:
    if outcome(run, keep_unverified) or incomplete(run):
        return False
    return not any(step.malformed for step in run.steps)
