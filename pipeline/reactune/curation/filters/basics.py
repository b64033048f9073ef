"""Filters for runs that did not succeed, or that cannot be read as they are."""

from reactune.core.trajectory import Step, Trajectory, breaks_schema


def outcome(run: Trajectory, keep_unverified: bool) -> str | None:
    """Drop a run that did not succeed. The reason is its outcome, or `infrastructure_error`."""
    if run.outcome is None:
        return "infrastructure_error"
    if run.outcome == "success" or (keep_unverified and run.outcome == "unverified"):
        return None
    return run.outcome


def keep_up_voted_part(run: Trajectory, keep_unverified: bool) -> None:
    """Let a conversation that did not end well be trained on up to its last up-voted reply.

    The later steps are masked, since that vote says nothing about them. A run that a label or a
    checker has failed as a whole is left as it is.
    """
    steps = run.steps
    up_voted = [index for index, step in enumerate(steps) if step.vote == "success"]
    if not up_voted or outcome(run, keep_unverified) is None:
        return
    only_its_end_failed = steps[-1].vote == "failure" or run.answer is None
    if run.outcome == "unverified" or only_its_end_failed:
        for step in steps[up_voted[-1] + 1 :]:
            step.mask("after_last_up_vote")
        run.outcome = "success"


def mask_from(run: Trajectory, first: Step, reason: str) -> None:
    """Mask a step and all that follow it. An example then ends before that step."""
    for step in reversed(run.steps):
        step.mask(reason)
        if step is first:
            return


def ambiguous(run: Trajectory) -> str | None:
    """Drop a run that could not be rebuilt from its recording with certainty."""
    if run.ambiguous:
        return "ambiguous"
    return None


def incomplete(run: Trajectory) -> str | None:
    """Drop a run that has no question, or a call without a result before its last step."""
    if not any(text.strip() for text in run.user_texts):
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
