"""Holds runs out by group. A hash decides, so the choice does not depend on the log's order."""

from pathlib import Path

from reactune.config.data import CurateSettings
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Trajectory
from reactune.curation.filters.basics import incomplete, outcome
from reactune.curation.signatures import RunSignature
from reactune.store.tasks import question_key
from reactune.store.trajectories import read_trajectories
from reactune_serve.base.errors import InputError


def split_by_group(cards: dict[int, RunSignature], settings: CurateSettings) -> dict[int, str]:
    """`dev` or `test` for each run held out. Runs that share a group, a task or a question,
    directly or through others, stay together."""
    shares = {"test": settings.test_share, "dev": settings.dev_share}
    if not any(shares.values()):
        return {}
    parents: dict[bytes, bytes] = {}

    def root(key: bytes) -> bytes:
        while (parent := parents.get(key, key)) != key:
            parents[key] = key = parents.get(parent, parent)
        return key

    for card in cards.values():
        roots = {root(key) for key in (card.question, card.task, card.group) if key}
        parents |= dict.fromkeys(roots, min(roots))
    # The hash of a large family's least key would be small, so it is mixed again.
    families = sorted({root(card.question) for card in cards.values()}, key=lambda k: k[::-1])
    sides = [
        name
        for name, share in shares.items()
        if share
        for _ in range(round(share * len(families)) or 1)
    ]
    if len(sides) >= len(families):
        raise InputError(f"There are only {len(families)} groups to split. Add more runs.")
    chosen = dict(zip(families, sides, strict=False))
    return {n: side for n, card in cards.items() if (side := chosen.get(root(card.question)))}


def hold_out(runs: Path, size: int, keep_unverified: bool) -> dict[str, list[Trajectory]]:
    """One good run for each of `size` test questions and as many dev questions, for an agent
    whose tools cannot be run. Neither split takes more than a fifth of the questions."""
    keys, lowest = set[str](), dict[str, Trajectory]()
    for run in read_trajectories(runs):
        if outcome(run, keep_unverified) or incomplete(run) or any(s.malformed for s in run.steps):
            continue
        if (key := fingerprint(run.group or question_key(run.question))) not in keys:
            keys.add(key)
            lowest[key] = run
            if len(lowest) > 2 * size:
                del lowest[max(lowest)]
    if 0 < len(keys) < 5:
        raise InputError(f"{runs} has good runs of only {len(keys)} questions. Add more logs.")
    size = min(size, len(keys) // 5)
    chosen = [lowest[key] for key in sorted(lowest)]
    return {"test": chosen[:size], "dev": chosen[size : 2 * size]}
