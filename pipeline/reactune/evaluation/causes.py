"""Names the cause of a failed run: format, tool, arguments, loop, answer or teacher."""

from collections import Counter
from collections.abc import Sequence

from reactune.core.trajectory import Trajectory
from reactune.evaluation.logged import call_key
from reactune.evaluation.metrics import needed_the_teacher

CAUSES = ("format", "tool", "arguments", "loop", "answer")
TEACHER_TOOK_A_STEP = "teacher"
"""The cause for a run in which the student should have worked alone, and did not."""

_CAUSE_BY_MALFORMATION = {"unknown_tool": "tool", "invalid_arguments": "arguments"}
_STOPPED_BY_A_LIMIT = ("max_steps", "timeout", "budget", "context")


def count_causes(
    runs: Sequence[Trajectory], teacher_runs: Sequence[Trajectory], *, alone: bool
) -> dict[str, int]:
    """Count the failed runs by cause, with the teacher's successful runs as references.

    `alone` says that the arm's model was meant to take every step.
    """
    references = {run.task_id: run for run in teacher_runs if run.outcome == "success"}
    counts = Counter(dict.fromkeys(CAUSES, 0))
    for run in runs:
        if run.outcome != "failure":
            continue
        if alone and needed_the_teacher(run):
            counts[TEACHER_TOOK_A_STEP] += 1
        else:
            counts[find_cause(run, references.get(run.task_id))] += 1
    return dict(counts)


def find_cause(run: Trajectory, reference: Trajectory | None) -> str:
    """Return the one of `CAUSES` that best explains why `run` failed.

    `reference` is a successful run of the same task. It reveals mistakes that raised no error.
    """
    steps, calls = run.steps, run.calls
    if steps and (malformed := steps[-1].malformed):
        return _CAUSE_BY_MALFORMATION.get(malformed.cause, "format")
    call_keys = {call_key(call) for call in calls}
    repeated_a_call = len(call_keys) < len(calls)
    if run.answer is None and repeated_a_call:
        return "loop"
    if calls and calls[-1].failed:
        return "arguments"
    if run.stopped in _STOPPED_BY_A_LIMIT:
        return "loop"
    if reference is None:
        return "answer"

    needed_calls = [call for call in reference.calls if not call.failed]
    tools_used = {call.tool for call in calls}
    if any(call.tool not in tools_used for call in needed_calls):
        return "tool"
    results = {call.observation for call in calls}
    for call in needed_calls:
        if call_key(call) not in call_keys and call.observation not in results:
            return "arguments"
    return "answer"
