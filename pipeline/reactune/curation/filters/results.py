"""Filters for steps that invent the result of a tool, or that get an error from one."""

import re

from reactune.core.trajectory import Call, Step, Trajectory

_RESULT_LABEL = re.compile(
    r"(?:^\W{0,4}|[.。\]] )(?:Observation ?\d{0,4}|观察结果)[:：]|<tool_response>", re.MULTILINE
)


def invented_observation(run: Trajectory, keep_sound_calls: bool) -> None:
    """Mask each step in which the model wrote a tool's result itself.

    A model with no stop sequence does that after most of its calls. The parser has removed such a
    result, so with `keep_sound_calls` the call is trained on, if its real result followed. That is
    not so for a recording, whose replies are trained on as they were sent.
    """
    can_keep = keep_sound_calls and run.origin.kind != "recording"
    for step in run.steps:
        is_sound = can_keep and _got_results(step)
        still_has_one = _has_result_label(f"{step.thought}\n{step.answer or ''}")
        if still_has_one or (step.invented_observation and not is_sound):
            step.mask("invented_observation")


def _got_results(step: Step) -> bool:
    return bool(step.calls) and all(call.observation is not None for call in step.calls)


def _has_result_label(text: str) -> bool:
    # Looking for plain substrings first is much faster than the pattern.
    may_match = "Observation" in text or "观察" in text or "<tool_r" in text
    return may_match and bool(_RESULT_LABEL.search(text))


def tool_error(run: Trajectory) -> None:
    """Mask each step with a call that failed, unless the same call worked in the next step.

    A call that works when it is tried again was right, and the fault was the tool's.
    """
    steps = run.steps
    for index, step in enumerate(steps):
        for call in step.calls:
            if call.failed and not _works_in_next_step(call, steps, index):
                step.mask("tool_error")


def _works_in_next_step(call: Call, steps: list[Step], index: int) -> bool:
    if index + 1 == len(steps):
        return False
    return any(
        retry.tool == call.tool and retry.arguments == call.arguments and not retry.failed
        for retry in steps[index + 1].calls
    )
