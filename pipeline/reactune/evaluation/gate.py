"""Decides whether one arm is no worse than another."""

from collections.abc import Sequence

from reactune.config.evaluation import GateSettings
from reactune.core.trajectory import Outcome, Trajectory
from reactune.evaluation.paired import Pairs
from reactune_serve.base.json_values import Json

_JUDGED: tuple[Outcome, Outcome] = ("success", "failure")


def pair_up(candidate: Sequence[Trajectory], reference: Sequence[Trajectory]) -> Pairs:
    """Only tasks that were judged in both, so that an outage is nobody's gain."""
    theirs = {run.task_id: run.outcome for run in reference if not run.sample}
    both = [(run.outcome, theirs.get(run.task_id)) for run in candidate if not run.sample]
    both = [pair for pair in both if pair[0] in _JUDGED and pair[1] in _JUDGED]
    return Pairs(len(both), both.count(_JUDGED), both.count(_JUDGED[::-1]))


def compare(candidate: Sequence[Trajectory], reference: Sequence[Trajectory]) -> Json:
    pairs = pair_up(candidate, reference)
    return {
        "pairs": pairs.tasks,
        "gains": pairs.gains,
        "losses": pairs.losses,
        "difference": round(pairs.difference, 4) if pairs.tasks else None,
        "interval": [round(bound, 4) for bound in pairs.interval()] if pairs.tasks else None,
    }


def decide(
    candidate: Sequence[Trajectory],
    reference: Sequence[Trajectory],
    settings: GateSettings,
    against: str,
    objection: str | None = None,
) -> Json:
    """`objection` is a reason to give no verdict, whatever the runs show."""
    pairs, tasks = pair_up(candidate, reference), sum(not run.sample for run in candidate)
    result = {"against": against, "margin": settings.margin, **compare(candidate, reference)}
    if not objection and (not pairs.tasks or tasks - pairs.tasks > settings.max_errors * tasks):
        objection = (
            f"{tasks - pairs.tasks} of {tasks} tasks met an infrastructure error or could not be "
            "checked. Mend that and evaluate again."
        )
    if objection:
        return result | {"verdict": "withheld", "tasks_needed": None, "why": objection}
    verdict, needed = pairs.verdict(settings.margin), pairs.needed(settings.margin)
    low, high = (f"{100 * bound:+.1f}" for bound in result["interval"])
    margin = f"{100 * settings.margin:g} points"
    why = (
        f"Against {against}, on {pairs.tasks} tasks, its success rate differs by "
        f"{100 * result['difference']:+.1f} points (95% interval {low} to {high}). "
    ) + {
        "pass": f"That rules out a loss of {margin}.",
        "fail": f"That does not rule out a loss of {margin}.",
        "too_few_tasks": f"Too few tasks; about {needed:,} needed to rule out a loss of {margin}.",
    }[verdict]
    asked = needed if verdict == "too_few_tasks" else None
    return result | {"verdict": verdict, "tasks_needed": asked, "why": why}
