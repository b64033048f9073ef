"""Steps that made up their result, or got an error for one."""

import re

from reactune.core.trajectory import Trajectory

_WRITES_A_RESULT = re.compile(
    r"(?:^\W{0,4}|[.。\]] )(?:Observation ?\d{0,4}|观察结果)[:：]|<tool_response>", re.MULTILINE
)


def invented_observation(run: Trajectory) -> None:
    for step in run.steps:
        said = f"{step.thought}\n{step.answer or ''}"
        hinted = "Observation" in said or "观察" in said or "<tool_r" in said
        if step.invented_observation or (hinted and _WRITES_A_RESULT.search(said)):
            step.mask("invented_observation")


def tool_error(run: Trajectory) -> None:
    """A call that worked when it was tried again was right; the fault was the tool's."""
    steps = run.steps
    for at, step in enumerate(steps):
        for call in step.calls:
            if call.failed:
                later = steps[at + 1].calls if at + 1 < len(steps) else []
                worked = [(again.tool, again.arguments) for again in later if not again.failed]
                if (call.tool, call.arguments) not in worked:
                    step.mask("tool_error")
