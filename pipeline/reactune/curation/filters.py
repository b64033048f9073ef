"""A filter takes a run and returns the reason to drop it, or None."""

from collections.abc import Callable, Iterable

from reactune.store.manifest import fingerprint
from reactune.tasks import Task, question_key
from reactune.trajectory import Trajectory, UserTurn

Filter = Callable[[Trajectory], str | None]


def outcome(keep_unverified: bool) -> Filter:
    def check(run: Trajectory) -> str | None:
        if run.outcome == "success" or (keep_unverified and run.outcome == "unverified"):
            return None
        return run.outcome or "infrastructure_error"

    return check


def malformed(run: Trajectory) -> str | None:
    return "malformed_step" if any(step.malformed for step in run.steps) else None


def ambiguous(run: Trajectory) -> str | None:
    return "ambiguous" if run.ambiguous else None


def overlap(held_out: Iterable[Task]) -> Filter:
    tasks = list(held_out)
    questions = {question_key(task.question) for task in tasks}
    groups = {task.group for task in tasks} - {None}

    def check(run: Trajectory) -> str | None:
        leaks = run.group in groups or question_key(run.question) in questions
        return "test_overlap" if leaks else None

    return check


def duplicate() -> Filter:
    """Keeps the first of runs that say the same. It goes last, so that it sees only keepers."""
    seen: set[str] = set()

    def check(run: Trajectory) -> str | None:
        said = [
            question_key(turn.text)
            if isinstance(turn, UserTurn)
            else [
                turn.thought,
                turn.answer,
                [(c.tool, c.arguments, c.observation) for c in turn.calls],
            ]
            for turn in run.turns
        ]
        key = fingerprint([run.instructions, said])
        if key in seen:
            return "duplicate"
        seen.add(key)
        return None

    return check
