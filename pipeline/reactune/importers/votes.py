"""Applies a vote to the reply that it names, and not to the whole conversation."""

from collections.abc import Mapping

from reactune.core.trajectory import Outcome, Step, Trajectory

VOTED_DOWN = "voted_down"


def apply_votes(run: Trajectory, votes: Mapping[int, Outcome]) -> None:
    """Store each vote with its step, and mask what was voted down.

    `votes` has the outcome that each vote gives, by the index of its step in `run.steps`.

    The steps that led to a bad reply, back to the user's turn, are masked too: a vote does not say
    whether the reply was badly written or rests on a wrong call. A step that was voted up stays,
    with those before it.
    """
    steps = run.steps
    for index, outcome in votes.items():
        steps[index].vote = outcome
    leads_to_bad_reply = False
    for turn in reversed(run.turns):
        if not isinstance(turn, Step) or turn.vote == "success":
            leads_to_bad_reply = False
        elif turn.vote == "failure":
            leads_to_bad_reply = True
        # `improve` unmasks the student's own steps, so that reason is replaced. Others stay.
        if leads_to_bad_reply and isinstance(turn, Step) and turn.masked in (None, "students_own"):
            turn.masked = VOTED_DOWN
