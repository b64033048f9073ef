"""The runs that the report shows side by side, redacted and cut to size."""

from collections.abc import Iterator, Mapping, Sequence

from reactune.config.schema import Config
from reactune.core.json_values import dump
from reactune.core.trajectory import Trajectory, UserTurn
from reactune.evaluation.arms import STUDENTS
from reactune.evaluation.causes import cause
from reactune.evaluation.stage import LOG
from reactune.redaction import Redactor
from reactune_serve.base.json_values import Json

_MAX_TASKS, _MAX_CHARACTERS = 500, 2000


def browser(runs: Mapping[str, Sequence[Trajectory]], config: Config) -> Json:
    """Tasks that the student got wrong come first."""
    left = next(name for name in ("teacher", LOG, *runs) if name in runs)
    right = next(name for name in (*STUDENTS, *reversed([*runs])) if name in runs)
    by_task: dict[str, dict[str, Trajectory]] = {}
    for name, played in runs.items():
        for run in (run for run in played if not run.sample):
            by_task.setdefault(str(run.task_id), {})[name] = run
    ordered = sorted(by_task.values(), key=lambda a: right in a and a[right].outcome == "success")
    redactor, tasks = Redactor.of(config.redact), []
    for played_by in ordered[:_MAX_TASKS]:
        model = played_by.get(left)
        model = model if model and model.outcome == "success" else None
        sides = {name: _side(run, model, redactor) for name, run in played_by.items()}
        tasks.append({"question": next(iter(sides.values()))["question"], "sides": sides})
    return {"arms": [*runs], "left": left, "right": right, "tasks": tasks, "total": len(by_task)}


def _side(run: Trajectory, model: Trajectory | None, redactor: Redactor) -> Json:
    label = f"failure: {cause(run, model)}" if run.outcome == "failure" else run.outcome or "error"
    run = run.model_copy(deep=True, update={"id": run.task_id})  # One seed for every arm.
    redactor.finish(run)
    lines = [(kind, _cut(text)) for kind, text in _lines(run) if text]
    outcome = run.outcome or "error"
    return {"question": _cut(run.question), "outcome": outcome, "label": label, "lines": lines}


def _lines(run: Trajectory) -> Iterator[tuple[str, str | None]]:
    steps, diverged = run.steps, run.divergence
    for turn in run.turns[1:]:
        if isinstance(turn, UserTurn):
            yield "user", turn.text
            continue
        if diverged and turn is steps[diverged["step"] - 1]:
            yield "diverges", f"first in its {diverged['how']}"
        if turn.exchange and turn.exchange.escalation:
            yield "escalated", turn.exchange.escalation["reason"].replace("_", " ")
        yield "thought", turn.thought
        for call in turn.calls:
            yield "call", f"{call.tool} {dump(call.arguments)}"
            yield "error" if call.failed else "result", call.observation
        if turn.malformed:
            yield "malformed", turn.malformed.text or "(empty)"
        yield "answer", turn.answer
    yield "printed", run.output
    yield "stopped", None if run.stopped == "answer" else run.stopped
    yield "error", run.error


def _cut(text: str) -> str:
    over = len(text) - _MAX_CHARACTERS
    return f"{text[:_MAX_CHARACTERS]} [{over:,} more characters]" if over > 0 else text
