"""Finds what must end a student's trial at once: a fall in its outcomes, an outage, or drift.

A verdict on the whole trial would notice late that a student has become worse, because its good
past weighs more. So these rules look only at the latest conversations.
"""

from collections.abc import Mapping, Sequence

from reactune.core.percent import format_share
from reactune.evaluation.sequential import RECENT_WINDOWS, Counts, has_fallen
from reactune.evaluation.traffic.reading import Conversation

_ALWAYS = [True] * 1000


def find_fall(
    conversations: Sequence[Conversation], verdicts: Mapping[str, str], margin: float
) -> str | None:
    """Say how the student's latest outcomes are worse than the teacher's, if they are.

    A judge's word is no evidence for a student. It may count against one, because that is safe.
    """
    feedback: dict[str | None, list[bool]] = {"student": [], "teacher": []}
    judged: dict[str | None, list[bool]] = {"student": [], "teacher": []}
    for conversation in conversations:
        if conversation.feedback is not None:
            feedback[conversation.side].append(conversation.feedback)
        if (verdict := verdicts.get(conversation.subject)) in ("success", "failure"):
            judged[conversation.side].append(verdict == "success")
    for source, outcomes in (("feedback", feedback), ("the judge", judged)):
        if fall := _compare(outcomes["student"], outcomes["teacher"], margin):
            count, recent, usual = fall
            return (
                f"By {source}, {format_share(recent)} of the student's last {count:,} "
                f"conversations were good, and {format_share(usual)} of the teacher's."
            )
    return None


def find_outage(conversations: Sequence[Conversation], max_drift: float) -> str | None:
    """Say how often the student has lately been down or too slow, if that is too often."""
    was_up = [not each.met_outage for each in conversations if each.side == "student"]
    if fall := _compare(was_up, _ALWAYS, max_drift):
        count, recent, _ = fall
        return (
            f"The student was down or too slow in {format_share(1 - recent)} of its last "
            f"{count:,} conversations. Check its server, and gateway.student_timeout_s."
        )
    return None


def find_drift(conversations: Sequence[Conversation], max_drift: float) -> str | None:
    """Say how the latest traffic differs from the earlier traffic of the trial, if it does."""
    series = {
        "conversations had a prompt that the student does not know": [
            not each.has_unknown_prompt for each in conversations
        ],
        "conversations on the student's side needed the teacher": [
            not each.needed_teacher for each in conversations if each.side == "student"
        ],
    }
    for event, as_usual in series.items():
        if fall := _compare(as_usual, None, max_drift):
            count, recent, usual = fall
            return (
                f"{format_share(1 - recent)} of the last {count:,} {event}. "
                f"Before, it was {format_share(1 - usual)}."
            )
    return None


def _compare(
    series: Sequence[bool], reference: Sequence[bool] | None, margin: float
) -> tuple[int, float, float] | None:
    """Return the length and the rate of an end of `series` that has fallen, and the usual rate.

    With no `reference`, each end is compared with what came before it.
    """
    series_good, reference_good = sum(series), sum(reference or ())
    for length in RECENT_WINDOWS:
        good = sum(series[-length:])
        if reference is None:
            usual_good, usual_count = series_good - good, len(series) - length
        else:
            usual_good, usual_count = reference_good, len(reference)
        if length > len(series) or usual_count <= 0:
            return None
        if has_fallen(Counts.of_outcomes([good, usual_good], [length, usual_count]), margin):
            return length, good / length, usual_good / usual_count
    return None
