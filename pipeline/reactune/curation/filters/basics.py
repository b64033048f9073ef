"""Runs that did not succeed, or that cannot be read as they stand."""

from reactune.core.trajectory import Trajectory, breaks_schema


def outcome(run: Trajectory, keep_unverified: bool) -> str | None:
    if run.outcome == "success" or (keep_unverified and run.outcome == "unverified"):
        return None
    return run.outcome or "infrastructure_error"


def ambiguous(run: Trajectory) -> str | None:
    return "ambiguous" if run.ambiguous else None


def incomplete(run: Trajectory) -> str | None:
    if not run.question.strip():
        return "no_question"
    unanswered = any(call.observation is None for step in run.steps[:-1] for call in step.calls)
    return "missing_observation" if unanswered else None


def malformed_step(run: Trajectory) -> None:
    for step in run.steps:
        if step.malformed:
            step.mask(step.malformed.cause if breaks_schema(step) else "malformed_step")
