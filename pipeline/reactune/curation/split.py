"""Holds out part of a log, for an agent whose tools cannot be run."""

from pathlib import Path

from reactune.curation import filters
from reactune.store.manifest import fingerprint
from reactune.store.trajectories import read_trajectories
from reactune.tasks import question_key
from reactune.trajectory import Trajectory
from reactune_serve.errors import InputError


def hold_out(runs: Path, size: int, keep_unverified: bool) -> dict[str, list[Trajectory]]:
    """One good run for each of `size` test questions and as many dev questions.

    A hash of the question decides, so the choice does not depend on the order of the log. Neither
    split takes more than a fifth of the questions.
    """
    bad_outcome = filters.outcome(keep_unverified)
    by_question: dict[str, Trajectory] = {}
    for run in read_trajectories(runs):
        if not (bad_outcome(run) or filters.malformed(run)):
            by_question.setdefault(fingerprint(run.group or question_key(run.question)), run)
    if 0 < len(by_question) < 5:
        raise InputError(
            f"{runs} has good runs of only {len(by_question)} questions. Add more logs."
        )
    size = min(size, len(by_question) // 5)
    chosen = [by_question[key] for key in sorted(by_question)]
    return {"test": chosen[:size], "dev": chosen[size : 2 * size]}
