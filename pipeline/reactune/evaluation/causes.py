"""Why a run failed: format, tool, arguments, loop or answer."""

from collections import Counter
from collections.abc import Sequence

from reactune.core.trajectory import Trajectory
from reactune.evaluation.logged import call_key

CAUSES = ("format", "tool", "arguments", "loop", "answer")

_MALFORMED = {"unknown_tool": "tool", "invalid_arguments": "arguments"}


def count_causes(runs: Sequence[Trajectory], teachers: Sequence[Trajectory]) -> dict[str, int]:
    right = {run.task_id: run for run in teachers if run.outcome == "success"}
    counts = Counter(cause(r, right.get(r.task_id)) for r in runs if r.outcome == "failure")
    return {name: counts[name] for name in CAUSES}


def cause(run: Trajectory, right: Trajectory | None) -> str:
    """`right` is a successful run of the same task. It shows faults that raised no error."""
    last, calls = run.steps[-1] if run.steps else None, run.calls
    if last and last.malformed:
        return _MALFORMED.get(last.malformed.cause, "format")
    made = [call_key(call) for call in calls]
    if run.answer is None and len(set(made)) < len(made):
        return "loop"
    if calls and calls[-1].failed:
        return "arguments"
    if run.stopped in ("max_steps", "timeout", "budget", "context"):
        return "loop"
    needed = [call for call in right.calls if not call.failed] if right else []
    if not {call.tool for call in needed} <= {call.tool for call in calls}:
        return "tool"
    results = {call.observation for call in calls}
    missed = any(call_key(call) not in made and call.observation not in results for call in needed)
    return "arguments" if missed else "answer"
