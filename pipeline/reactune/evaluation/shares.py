"""Separates the student's own work from the teacher's, in an arm where both can write steps."""

from collections.abc import Sequence

from reactune.core.percent import format_share
from reactune.core.trajectory import Trajectory
from reactune.evaluation.cost import teacher_usd_per_task
from reactune.evaluation.metrics import needed_the_teacher, ratio
from reactune.llm.prices import NoPriceError, PriceList
from reactune_serve.base.json_values import Json

_MAX_REASONS_IN_SENTENCE = 3


def without_teachers_successes(runs: Sequence[Trajectory]) -> list[Trajectory]:
    """Return the runs, with each success that needed the teacher changed to a failure.

    This is for the arm of the student alone. With `eval.command` its requests go through a
    gateway, which gives the teacher every request that the student cannot take.
    """
    own_runs = []
    for run in runs:
        if run.outcome == "success" and needed_the_teacher(run):
            run = run.model_copy(update={"outcome": "failure"})
        own_runs.append(run)
    return own_runs


def saved_cost_share(
    prices: PriceList,
    runs: Sequence[Trajectory],
    teacher_runs: Sequence[Trajectory],
    teacher_model: str | None,
) -> float | None:
    """Return the share of the teacher arm's cost for a task that is no longer paid in `runs`.

    The student's own machine is not counted. The share is negative if the teacher costs more in
    `runs` than alone. It is None if the teacher did not run, or has no price.
    """
    try:
        usd_alone = teacher_usd_per_task(prices, teacher_runs, teacher_model)
        usd_with_student = teacher_usd_per_task(prices, runs, teacher_model)
    except NoPriceError:
        return None
    return ratio(usd_alone - usd_with_student, usd_alone, digits=4)


def student_share(arm: Json, cost_share: float | None) -> Json:
    """Return the student's share of an arm's `steps` and `cost`, and the `reasons` for the rest."""
    own_steps = arm["steps"] - arm["escalated_steps"]
    return {
        "steps": ratio(own_steps, arm["steps"], digits=4),
        "cost": cost_share,
        "reasons": arm["escalations"],
    }


def describe_share(share: Json) -> str:
    """Put the result of `student_share` into sentences."""
    if share["steps"] is None:
        return "The student took no step."
    text = f"The student took {format_share(share['steps'])} of the steps"
    if share["cost"] is None:
        text += "; its share of the teacher's cost is unknown."
    elif share["cost"] <= 0:
        text += ", and none of the teacher's cost."
    else:
        text += f", and {format_share(share['cost'])} of the teacher's cost."
    if not share["reasons"]:
        return text
    counts = list(share["reasons"].items())  # The commonest reason comes first.
    parts = [f"{count:,} for {reason}" for reason, count in counts[:_MAX_REASONS_IN_SENTENCE]]
    if others := sum(count for _, count in counts[_MAX_REASONS_IN_SENTENCE:]):
        parts.append(f"{others:,} for other reasons")
    return f"{text} The teacher took the other steps: {', '.join(parts)}."
