"""Defines a lesson, and finds a student's bad steps by the same signs as the cascade uses."""

from typing import NamedTuple
from zlib import crc32

from reactune.agent.escalation import comparison_key, reason_before_reply, reason_for_step
from reactune.core.trajectory import Step, Trajectory
from reactune_serve.gateway.settings import GatewaySettings

# The cascade names these from the view of the step that follows the bad one.
_MISTAKE_BY_ESCALATION = {"after_tool_error": "tool_error", "after_empty_result": "empty_result"}
_CRC32_VALUES = 2**32


class Lesson(NamedTuple):
    """A run that a round trains on, with the kind under which the round's record counts it."""

    kind: str
    run: Trajectory


def find_mistakes(run: Trajectory, gateway: GatewaySettings) -> dict[int, str]:
    """Return what is wrong with each of the student's bad steps, by its index in `run.steps`."""
    # A risky tool and a low confidence are reasons to escalate, but they are not mistakes.
    settings = gateway.model_copy(
        update={"risky_tools": [], "write_tools": [], "min_logprob": None}
    )
    steps = [(index, turn) for index, turn in enumerate(run.turns) if isinstance(turn, Step)]
    mistakes = {}
    for step_index, (turn_index, step) in enumerate(steps):
        if step.by != "student":
            continue
        reason = reason_for_step(step, run.turns[:turn_index], settings) or reason_before_reply(
            [step], settings
        )
        if reason:
            mistakes[step_index] = _MISTAKE_BY_ESCALATION.get(reason, reason)
    return mistakes


def mask_mistakes(run: Trajectory, gateway: GatewaySettings) -> Trajectory:
    """Mask the student's bad steps and unmask its others, in place, and return the run.

    In a run that ends well, the student's other steps are worth training on.
    """
    steps = run.steps
    for step in steps:
        if step.masked == "students_own":
            step.masked = None
    for index, mistake in find_mistakes(run, gateway).items():
        steps[index].mask(mistake)
    return run


def is_rehearsed(run: Trajectory, share: float) -> bool:
    """Return whether this flawless run is in the `share` of them that is trained on again.

    A hash of the user's turns decides, so the choice is the same every time.
    """
    return crc32("\n".join(run.user_texts).encode()) < share * _CRC32_VALUES


def attach_student_reply(correction: Trajectory, attempt: Trajectory) -> None:
    """Store the student's reply with the first step at which the correction differs from it.

    The gateway stores an escalation in the same way, so both can give a preference pair.
    """
    for step, student_step in zip(correction.steps, attempt.steps, strict=False):
        if student_step.malformed or comparison_key(step) != comparison_key(student_step):
            assert step.exchange and student_step.exchange
            student_reply = student_step.exchange.reply
            step.exchange.escalation = {"reason": "wrong", "student_reply": student_reply}
            return
