"""Prepares the runs that the report shows side by side. They are redacted and shortened."""

from collections.abc import Iterator, Mapping, Sequence

from reactune.config.data import RedactSettings
from reactune.core.json_values import dump
from reactune.core.trajectory import Step, Trajectory, UserTurn
from reactune.evaluation.arms import STUDENTS
from reactune.evaluation.causes import find_cause
from reactune.evaluation.stage import LOG
from reactune.redaction import Redactor
from reactune_serve.base.json_values import Json

_Line = tuple[str, str | None]
"""The kind of a line, and its text. A line without text is not shown."""

_MAX_TASKS = 500
_MAX_CHARACTERS = 2000


def build_run_browser(runs: Mapping[str, Sequence[Trajectory]], settings: RedactSettings) -> Json:
    """Return each task's runs by arm, and the two arms to show at first.

    The tasks that the student got wrong come first.
    """
    arms = list(runs)
    left_arm = next((name for name in ("teacher", LOG) if name in runs), arms[0])
    right_arm = next((name for name in STUDENTS if name in runs), arms[-1])
    runs_by_task: dict[str, dict[str, Trajectory]] = {}
    for name, arm_runs in runs.items():
        for run in arm_runs:
            if not run.sample:
                runs_by_task.setdefault(str(run.task_id), {})[name] = run
    ordered = sorted(runs_by_task.values(), key=lambda by_arm: _succeeded(by_arm.get(right_arm)))

    redactor = Redactor.from_settings(settings)
    tasks = []
    for by_arm in ordered[:_MAX_TASKS]:
        reference = None
        if _succeeded(by_arm.get(left_arm)):
            reference = by_arm[left_arm]
        sides = {name: _describe_run(run, reference, redactor) for name, run in by_arm.items()}
        first_side = next(iter(sides.values()))
        tasks.append({"question": first_side["question"], "sides": sides})
    return {
        "arms": arms,
        "left": left_arm,
        "right": right_arm,
        "tasks": tasks,
        "total": len(runs_by_task),
    }


def _succeeded(run: Trajectory | None) -> bool:
    return run is not None and run.outcome == "success"


def _describe_run(run: Trajectory, reference: Trajectory | None, redactor: Redactor) -> Json:
    outcome = run.outcome or "error"
    label: str = outcome
    if outcome == "failure":
        label = f"failure: {find_cause(run, reference)}"
    # The id seeds the redaction, so every arm gets the same replacements for a task.
    run = run.model_copy(deep=True, update={"id": run.task_id})
    redactor.redact_remaining(run)
    lines = [(kind, _shorten(text)) for kind, text in _run_lines(run) if text]
    return {"question": _shorten(run.question), "outcome": outcome, "label": label, "lines": lines}


def _run_lines(run: Trajectory) -> Iterator[_Line]:
    steps, divergence = run.steps, run.divergence
    for turn in run.turns[1:]:
        if isinstance(turn, UserTurn):
            yield "user", turn.text
            continue
        if divergence and turn is steps[divergence["step"] - 1]:
            yield "diverges", f"first in its {divergence['how']}"
        yield from _step_lines(turn)
    yield "printed", run.output
    if run.stopped != "answer":
        yield "stopped", run.stopped
    yield "error", run.error


def _step_lines(step: Step) -> Iterator[_Line]:
    if step.exchange and step.exchange.escalation:
        yield "escalated", step.exchange.escalation["reason"].replace("_", " ")
    yield "thought", step.thought
    for call in step.calls:
        yield "call", f"{call.tool} {dump(call.arguments)}"
        if call.failed:
            yield "error", call.observation
        else:
            yield "result", call.observation
    if step.malformed:
        yield "malformed", step.malformed.text or "(empty)"
    yield "answer", step.answer


def _shorten(text: str) -> str:
    excess = len(text) - _MAX_CHARACTERS
    if excess <= 0:
        return text
    return f"{text[:_MAX_CHARACTERS]} [{excess:,} more characters]"
