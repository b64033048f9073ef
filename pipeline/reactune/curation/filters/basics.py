"""Filters for runs that did not succeed, or that cannot be read as they are."""

from reactune.core.trajectory import Trajectory, breaks_schema


def outcome(run: Trajectory, keep_unverified: bool) -> str | None:
    """Drop a run that did not succeed. The reason is its outcome, or `infrastructure_error`."""
    if run.outcome is None:
        return "infrastructure_error"
    if run.outcome == "success" or (keep_unverified and run.outcome == "unverified"):
        return None
    return run.outcome


def ambiguous(run: Trajectory) -> str | None:
    """Drop a run that could not be rebuilt from its recording with certainty."""
    if run.ambiguous:
        return "ambiguous"
    return None


def incomplete(run: Trajectory) -> str | None:
    """Drop a run that has no question, or a call without a result before its last step."""
    if not run.question.strip():
        return "no_question"
    if any(call.observation is None for step in run.steps[:-1] for call in step.calls):
        return "missing_observation"
    return None


def malformed_step(run: Trajectory) -> None:
    """Mask each step that does not parse, or that breaks the schema of the tools."""
    for step in run.steps:
        if not step.malformed:
            continue
        if breaks_schema(step):
            step.mask(step.malformed.cause)
        else:
            step.mask("malformed_step")
