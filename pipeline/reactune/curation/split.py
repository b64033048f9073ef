"""Holds runs out for dev and test.

A hash decides which ones, so the choice does not depend on the order of the log.
"""

from pathlib import Path

from reactune.config.data import CurateSettings
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Trajectory
from reactune.curation.filters.basics import incomplete, outcome
from reactune.curation.signatures import Signatures
from reactune.store.tasks import question_key
from reactune.store.trajectories import read_trajectories
from reactune_serve.base.errors import InputError

_QUESTIONS_PER_HELD_OUT = 5
"""At most one logged question in this many is held out for test, and the same for dev."""


def split_by_group(signatures: Signatures, settings: CurateSettings) -> dict[int, str]:
    """Return `dev` or `test` for each run that is held out, by run number.

    Runs that share a group, a task or a question, directly or through other runs, form a cluster.
    A cluster is never divided between splits.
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

    for signature in signatures.values():
        keys = (signature.question_hash, signature.task_hash, signature.group_hash)
        roots = {find_root(key) for key in keys if key}
        parents.update(dict.fromkeys(roots, min(roots)))
    return {number: find_root(signature.question_hash) for number, signature in signatures.items()}


def hold_out_logged_runs(
    runs: Path, size: int, keep_unverified: bool
) -> dict[str, list[Trajectory]]:
    """Return logged runs for `test` and `dev`, to evaluate an agent whose tools cannot be run.

    Each split has one good run for each of `size` questions, but never takes more than a fifth of
    the questions. The questions of one group count as one.
    """
    all_keys: set[str] = set()
    runs_with_lowest_keys: dict[str, Trajectory] = {}
    for run in read_trajectories(runs):
        if not _is_good(run, keep_unverified):
            continue
        key = fingerprint(run.group or question_key(run.question))
        if key in all_keys:
            continue
        all_keys.add(key)
        runs_with_lowest_keys[key] = run
        if len(runs_with_lowest_keys) > 2 * size:
            del runs_with_lowest_keys[max(runs_with_lowest_keys)]

    questions = len(all_keys)
    if 0 < questions < _QUESTIONS_PER_HELD_OUT:
        raise InputError(f"{runs} has good runs of only {questions} questions. Add more logs.")
    size = min(size, questions // _QUESTIONS_PER_HELD_OUT)
    chosen = [runs_with_lowest_keys[key] for key in sorted(runs_with_lowest_keys)]
    return {"test": chosen[:size], "dev": chosen[size : 2 * size]}


def _is_good(run: Trajectory, keep_unverified: bool) -> bool:
    if outcome(run, keep_unverified) or incomplete(run):
        return False
    return not any(step.malformed for step in run.steps)
